"""Times a training step of a workload in the engine, then in plain and in tuned PyTorch, on the same batches.

The table goes to standard error and the JSON to standard output or --out. The exit status is 1 unless plain PyTorch
and at least one tuned arrangement computed the engine's loss.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from arrangements import Arrangement, refine, refinements, starting_points
from schema import CONTEXTS

Result = dict[str, Any]
LEAST_SECONDS = 20
SIZES = ("hidden", "embedding_size", "batch_size", "batches")
ENGINE_OPTIONS = ("encoder", "context", *SIZES, "steps", "repeats", "precision", "threads")
STEPS = {"w1": {"cpu": 16, "cuda": 64}, "w2": {"cpu": 1, "cuda": 16}, "w3": {"cpu": 4, "cuda": 64}}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="the wherefore executable")
    parser.add_argument("--workload", default="w1", choices=STEPS)
    parser.add_argument("--data", required=True, help="a corpus; for w3, a CREST JSONL file")
    parser.add_argument("--encoder", help="for w2 and w3: a folder or a Hugging Face name")
    parser.add_argument("--seeded", action="store_true", help="give the encoder random weights")
    parser.add_argument("--device", required=True, choices=("cpu", "cuda"))
    parser.add_argument("--context", choices=CONTEXTS, help="for w1 and w2 (default: attention)")
    parser.add_argument("--precision", choices=("bf16", "f32"), help="the engine's; PyTorch gets the same class")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    for size in SIZES:
        parser.add_argument("--" + size.replace("_", "-"), type=int, help="as for wherefore bench")
    parser.add_argument("--steps", type=int, help="in each timed run (the default suits the workload and device)")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs")
    parser.add_argument("--seconds", type=float, default=math.inf, help="give up on what is not done by then")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    parser.add_argument("--rehearse", action="store_true", help="run PyTorch on the CPU whatever --device; no times")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    if arguments.steps is None:
        arguments.steps = STEPS[arguments.workload][arguments.device]
    if (arguments.workload == "w1") != (arguments.encoder is None):
        parser.error("w2 and w3 need --encoder, and w1 takes none")
    if arguments.workload != "w3":
        arguments.context = arguments.context or "attention"
    if arguments.workload != "w1" and arguments.device == "cpu" and arguments.batches is None:
        # Each batch is visited once before the timing, and a step takes seconds or minutes.
        arguments.batches = arguments.steps
    if min(arguments.steps, arguments.repeats, arguments.threads) < 1:
        parser.error("--steps, --repeats and --threads must be at least 1")
    return arguments


def run_engine(arguments: argparse.Namespace, folder: Path) -> Result:
    command = [arguments.binary, "bench", "--data", arguments.data, "--device", arguments.device]
    command += ["--export", str(folder), *["--seeded"] * arguments.seeded]
    if arguments.workload != "w1":
        command += ["--workload", arguments.workload]
    for option in ENGINE_OPTIONS:
        if (value := getattr(arguments, option)) is not None:
            command += ["--" + option.replace("_", "-"), str(value)]
    try:
        result: Result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    except (OSError, subprocess.CalledProcessError, json.JSONDecodeError) as error:
        sys.exit(f"wherefore bench gave no result: {error}")
    return result


def child(results: Connection, function: str, *arguments: object) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        import measure

        results.send(getattr(measure, function)(*arguments))
    except Exception as error:
        traceback.print_exc()
        results.send({"status": "failed", "error": f"{type(error).__name__}: {error}"[:1000]})


def in_process(deadline: float, function: str, *arguments: object) -> Result:
    """Calls a function of `measure` in a new process, forked from one that has imported PyTorch but not used it."""
    if time.monotonic() >= deadline:
        return {"status": "timed out"}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=child, args=(sender, function, *arguments))
    process.start()
    sender.close()
    try:
        if not receiver.poll(None if math.isinf(deadline) else max(deadline - time.monotonic(), 0)):
            return {"status": "timed out"}
        result: Result = receiver.recv()
        return result
    except EOFError:
        process.join()
        return {"status": "failed", "error": f"the process ended with status {process.exitcode}"}
    finally:
        process.kill()
        process.join()


def fastest(results: dict[Arrangement, Result]) -> Arrangement | None:
    passed = [arrangement for arrangement, result in results.items() if result["status"] == "passed"]
    return min(passed, key=lambda arrangement: results[arrangement]["step_ms"]["median"], default=None)


def compare(arguments: argparse.Namespace, folder: Path) -> Result:
    deadline = time.monotonic() + arguments.seconds
    engine = run_engine(arguments, folder)
    device = "cpu" if arguments.rehearse else arguments.device
    if arguments.rehearse:
        # Under the simulator, PyTorch must not take its libcuda for a GPU.
        os.environ.pop("LD_LIBRARY_PATH", None)
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Each bucket shape is a oneDNN primitive of its own, and the default caches hold only 1,024.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "65536")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "65536")
    reference = in_process(deadline, "write_reference", folder, device, arguments.threads)
    results: dict[Arrangement, Result] = {}

    def attempt(arrangement: Arrangement) -> None:
        began = time.monotonic()
        timing = (device, arguments.threads, arguments.steps, arguments.repeats)
        # One that hangs must leave time for the others; compiling comes last and may take all that is left.
        limit = deadline if arrangement.compiled else min(deadline, max((began + deadline) / 2, began + LEAST_SECONDS))
        result = in_process(limit, "measure", arrangement, folder, engine, *timing)
        results[arrangement] = result | {"seconds": round(time.monotonic() - began, 1)}
        print(f"{arrangement.name}: {result['status']}", file=sys.stderr)

    plain, *tuned = starting_points(arguments.workload, arguments.device, engine["precision"])
    if reference["status"] == "passed":
        for arrangement in (plain, *tuned):
            attempt(arrangement)
        for option in refinements(arguments.workload, arguments.device):
            # Times mean nothing in a rehearsal, which must still try every option on a graph's shapes.
            leader = tuned[0] if arguments.rehearse else fastest({k: v for k, v in results.items() if not k.plain})
            if leader and refine(leader, option) not in results and not (option == "compiled" and arguments.no_compile):
                attempt(refine(leader, option))

    passed = [arrangement for arrangement, result in results.items() if result["status"] == "passed"]
    report: Result = {
        "workload": arguments.workload.upper(),
        "context": arguments.context,
        "rehearsal": arguments.rehearse,
        "valid": plain in passed and len(passed) > 1,
        "excluded": [arrangement.name for arrangement in results if arrangement not in passed],
        "steps": arguments.steps,
        "repeats": arguments.repeats,
        "engine": engine,
        "pytorch": reference,
        "arrangements": {arrangement.name: result for arrangement, result in results.items()},
    }
    if arguments.rehearse:
        for result in (engine, *results.values()):
            for key in ("step_ms", "prepare_ms", "peak_host_bytes", "device_bytes", "allocated_bytes", "seconds"):
                result.pop(key, None)
    elif report["valid"] and (best := fastest(results)):
        report["best"] = best.name
        for key, arrangement in (("speedup_over_plain", plain), ("speedup_over_best", best)):
            report[key] = results[arrangement]["step_ms"]["median"] / engine["step_ms"]["median"]
    return report


def table(report: Result) -> str:
    def megabytes(size: int | None) -> str:
        return "-" if size is None else f"{size / 1e6:.0f}"

    engine = report["engine"]
    context = f", {report['context']} context" if report["context"] else ""
    threads = f", {engine['threads']} threads" if engine["threads"] else ""
    lines = [
        f"{report['workload']}{context}, {engine['device']}, {engine['precision']}{threads}",
        f"{'':46}{'median ms':>10}{'min':>10}{'max':>10}{'/ engine':>10}{'host MB':>9}{'GPU MB':>8}",
    ]
    for name, result in {"wherefore": engine, **report["arrangements"]}.items():
        if times := result.get("step_ms"):
            row = "".join(f"{times[key]:10.3f}" for key in ("median", "min", "max"))
            row += f"{times['median'] / engine['step_ms']['median']:10.2f}"
            row += f"{megabytes(result['peak_host_bytes']):>9}{megabytes(result['device_bytes']):>8}"
        elif result.get("status", "passed") == "passed":
            row = f"loss {result['loss']:.7g}, not timed"
        else:
            row = f"excluded, {result['status']}: {result.get('error', 'no time left').splitlines()[0]}"
        if (parts := result.get("most_parts", 1)) > 1:
            name += f" (in up to {parts} parts)"
        lines.append(f"{name:46}{row}")
    if "best" in report:
        lines.append(
            f"wherefore is {report['speedup_over_plain']:.2f}x plain PyTorch"
            f" and {report['speedup_over_best']:.2f}x the best ({report['best']})"
        )
    if report["pytorch"]["status"] != "passed":
        lines.append(f"PyTorch's reference step {report['pytorch']['status']}: {report['pytorch'].get('error', '')}")
    return "\n".join(lines)


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        report = compare(arguments, Path(folder))
    print(table(report), file=sys.stderr)
    text = json.dumps(report, indent=2)
    if arguments.out:
        arguments.out.write_text(text + "\n")
    else:
        print(text)
    sys.exit(0 if report["valid"] else 1)


if __name__ == "__main__":
    main()
