"""The command lines of tools/gpu-check and tools/benchmark."""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from bench import BUNDLE, Result, page, provision, results, schedule
from bench.build import Programs, build, commit_of
from bench.bundle import open_bundle
from bench.call import Call
from bench.inputs import DEMO, Inputs, Sources
from bench.parts import CHECKS, GROUPS, ONLY_ON_THE_CPU, OPERATIONS, PARTS, Runner
from bench.process import UnfinishedError, run, stop_all
from bench.workloads import COMPARED

VERDICT = ["kernels", "probes", "w1", "w2", "w3"]
PAGE_ROWS = ["headline", "bf16", "peers", "untuned", "untuned-bf16", "waits", "interfaces", "epoch"]
SECONDS = 470
SOURCES = ("corpus", "relations", "encoders")
RUST_TESTS = ("kernels", "probes", "sanitizer")
ONLY_ON_A_GPU = [*CHECKS, "tune", *OPERATIONS]


def new_parser(program: str, description: str, default: list[str]) -> argparse.ArgumentParser:
    groups = " ".join(f"{group}: {', '.join(parts)}." for group, parts in GROUPS.items())
    others = ", ".join(part for part in PARTS if not any(part in parts for parts in GROUPS.values()))
    parser = argparse.ArgumentParser(prog=program, description=description, epilog=f"Parts: {others}. Groups: {groups}")
    parser.add_argument("parts", nargs="*", metavar="PART", default=default, help=f"default: {' '.join(default)}")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder for results.json and log.txt")
    parser.add_argument("--corpus", type=Path, help="the conditional ECPE corpus's folder (default: fetch it)")
    parser.add_argument("--relations", type=Path, help="EventStoryLine as JSONL (default: fetch it)")
    parser.add_argument("--encoders", type=Path, help="a folder with w2 and w3, as in a bundle (default: fetch them)")
    parser.add_argument("--python", help="an interpreter with PyTorch (default: this one, or a new environment's)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--no-tune", action="store_true", help="do not run `wherefore tune` before timing a GPU")
    return parser


def settle(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    """Expands the groups, and refuses before any work what could only fail later."""
    unfit = [] if arguments.device == "cpu" and results.has_bf16() else [part for part in PARTS if "bf16" in part]
    unfit += ONLY_ON_THE_CPU * (arguments.device != "cpu")
    if named := [part for part in arguments.parts if part in unfit]:
        parser.error(f"{named[0]} is for a CPU" + " with AVX-512 BF16" * ("bf16" in named[0]))
    arguments.parts = [part for name in arguments.parts for part in GROUPS.get(name, [name]) if part not in unfit]
    if not arguments.parts:
        parser.error("none of these parts is for this device")
    for part in arguments.parts:
        if part not in PARTS:
            parser.error(f"there is no part {part!r}; --help lists them")
        if part in ONLY_ON_A_GPU and arguments.device == "cpu":
            parser.error(f"{part} is for a GPU: see tools/gpu-check")
    for name in SOURCES:
        if (path := getattr(arguments, name)) and not path.exists():
            parser.error(f"--{name}: there is no {path}")
    if arguments.threads < 1 or not (arguments.seconds is None or arguments.seconds > 0):
        parser.error("--threads and --seconds must be above 0")
    if arguments.no_tune and "tune" in arguments.parts:
        parser.error("--no-tune contradicts the part `tune`")
    if arguments.out and (arguments.out.is_file() or (arguments.out / results.CALL_FILE).exists()):
        parser.error(f"--out: {arguments.out} is a file or holds an earlier call's results; name a new folder")


def programs_for(arguments: argparse.Namespace, scratch: Path) -> tuple[Programs, Sources | None]:
    if arguments.bundle:
        return open_bundle(arguments.bundle.resolve(), scratch)
    needs_tests = any(part in RUST_TESTS for part in arguments.parts)
    if arguments.binary and not needs_tests:
        return Programs(arguments.binary.resolve(), arguments.commit or commit_of(arguments.binary)), None
    return build(needs_tests), None


def python_and_sources(
    arguments: argparse.Namespace, programs: Programs, bundled: Sources | None, driver: int | None, scratch: Path
) -> tuple[str, Sources]:
    """Fetches neither for parts that need neither."""
    if set(arguments.parts) <= {*RUST_TESTS, "gradcheck"}:
        return sys.executable, Sources(DEMO, DEMO, scratch, None, {})
    python = arguments.python or provision.python_with_pytorch(driver)
    given = {name: getattr(arguments, name) or (Path(getattr(bundled, name)) if bundled else None) for name in SOURCES}
    weights = bool({"train", "joint"} & set(arguments.parts))
    sources = provision.sources(programs.wherefore, python, scratch, given, weights)
    return python, replace(sources, english=bundled.english if bundled else None)


def cpu_name(binary: Path, threads: int) -> str:
    brief = f"bench --device cpu --threads {threads} --batch-size 1 --batches 1 --steps 1 --repeats 1"
    return str(json.loads(run([binary, *brief.split()]).output())["device"]).replace("CPU", results.host()[0], 1)


def measure(arguments: argparse.Namespace, out: Path, scratch: Path) -> bool:
    programs, bundled = programs_for(arguments, scratch)
    on_gpu, gpu, doctor = arguments.device == "cuda", Result(), Result()
    if on_gpu:
        doctor = provision.doctor_with_nvrtc(programs.wherefore, arguments.python or sys.executable)
        if not (gpu := doctor["report"]["gpu"]):
            sys.exit(f"wherefore doctor: {doctor.get('summary')}")
        if "simulat" in gpu["name"].lower() and not arguments.rehearse:
            sys.exit(
                f"{gpu['name']} is not a real GPU, so its times would mean nothing; see tools/gpu-check --rehearse"
            )
    python, sources = python_and_sources(arguments, programs, bundled, gpu.get("driver"), scratch)
    header = {
        "commit": programs.commit,
        "kind": arguments.device,
        "device": gpu["name"] if on_gpu else cpu_name(programs.wherefore, arguments.threads),
        "host": results.host()[1],
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "rehearsal": arguments.rehearse,
    }
    call = Call(out, header)
    call.say(f"commit {programs.commit}" + f", from {arguments.bundle}" * bool(bundled))
    if on_gpu:
        call.record("doctor", doctor)
    device, architecture = arguments.device, gpu.get("architecture", 0)
    precision = "bf16" if architecture >= 80 else "f32"
    inputs = Inputs(
        programs.wherefore, sources, scratch, device, precision, arguments.threads, architecture, arguments.rehearse
    )
    inputs.libtorch = not arguments.no_libtorch
    room = (
        schedule.room_on(math.inf if arguments.rehearse else gpu["memory_bytes"]) if on_gpu else schedule.ONE_AT_A_TIME
    )
    tune_first = on_gpu and not arguments.no_tune
    runner = Runner(programs, inputs, call, python, room, tune_first, not arguments.no_compile, arguments.options)
    runner.run(arguments.parts, call.began + (arguments.seconds or math.inf))
    return call.conclude()


def make_call(arguments: argparse.Namespace) -> tuple[Path, bool]:
    """Gives the folder of its results, and whether all went well."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    out = arguments.out or provision.STORE / datetime.now(UTC).strftime("call-%Y%m%d-%H%M%S")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return out, measure(arguments, out, Path(scratch))
        except (OSError, subprocess.CalledProcessError, UnfinishedError) as error:
            sys.exit(f"cannot go on: {error}")
        except KeyboardInterrupt:
            sys.exit(f"interrupted; what had ended is in {out}")
        finally:
            stop_all()


def gpu_check() -> None:
    description = "Says whether the kernels are right on this GPU, and how fast they are beside PyTorch."
    parser = new_parser("tools/gpu-check", description, VERDICT)
    parser.add_argument("--bundle", type=Path, help="from tools/gpu-bundle (default: bundle/ if it is there, or build)")
    parser.add_argument("--seconds", type=float, help=f"for all parts together, once set up (default: {SECONDS})")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes and PyTorch on the CPU; measures nothing")
    parser.set_defaults(device="cuda", binary=None, options="", no_libtorch=True)
    arguments = parser.parse_args()
    settle(parser, arguments)
    if arguments.bundle and not (arguments.bundle / "commit").is_file():
        parser.error(f"{arguments.bundle} is not a bundle; make one with tools/gpu-bundle")
    arguments.bundle = arguments.bundle or (BUNDLE if (BUNDLE / "commit").is_file() else None)
    arguments.seconds = arguments.seconds or (None if arguments.rehearse else SECONDS)
    out, passed = make_call(arguments)
    print(
        f"A rehearsal, which measured nothing: {out}"
        if arguments.rehearse
        else f"To keep: tools/benchmark --merge {out}"
    )
    sys.exit(0 if passed else 1)


def benchmark() -> None:
    description = (
        "Times wherefore beside PyTorch, keeps the results in benches/results/ and writes docs/performance.md."
    )
    parser = new_parser("tools/benchmark", description, PAGE_ROWS)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--binary", type=Path, help="default: build this checkout")
    parser.add_argument("--commit", help="what --binary was built from (default: this checkout's)")
    parser.add_argument(
        "--options", default="", help="more for `wherefore bench`, as --options='--hidden 8'; needs --out"
    )
    parser.add_argument("--no-libtorch", action="store_true", help="leave the C++ program out")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--merge", nargs="+", type=Path, metavar="DIR", help="only keep the results of earlier calls")
    only.add_argument("--page", action="store_true", help="only write the page")
    only.add_argument("--check", action="store_true", help="only fail unless the page is current")
    parser.set_defaults(bundle=None, seconds=None, rehearse=False)
    arguments, passed = parser.parse_args(), True
    if not (arguments.merge or arguments.page or arguments.check):
        settle(parser, arguments)
        if arguments.options and not (arguments.out and all(part in COMPARED for part in arguments.parts)):
            parser.error("--options needs --out, and parts that are compared with PyTorch")
        out, passed = make_call(arguments)
        if arguments.out:
            sys.exit(0 if passed else 1)
        arguments.merge = [out]
    try:
        for line in results.merge(arguments.merge or []):
            print(line, file=sys.stderr)
    except ValueError as error:
        sys.exit(str(error))
    for path, text in page.files(results.load()).items():
        if not arguments.check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is not what benches/results/ gives: run tools/benchmark --page")
    sys.exit(0 if passed else 1)
