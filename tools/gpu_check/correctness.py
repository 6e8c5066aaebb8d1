"""The parts that ask whether the GPU computes the right thing."""

import hashlib
import json
import os
import sys
from pathlib import Path

from gpu_check.process import LOG_CHARACTERS, Command, Result, run, run_tests, share, worst
from gpu_check.setting import Setting, cuda_tool

SANITIZER_WEIGHTS = {"memcheck": 2, "initcheck": 2, "synccheck": 1, "racecheck": 3}


def doctor(setting: Setting, deadline: float) -> Result:
    finished = run([setting.wherefore, "doctor", "--json"], deadline)
    try:
        report = json.loads(finished.stdout)
    except json.JSONDecodeError:
        finished.status = "failed" if finished.status == "passed" else finished.status
        return finished.result() | {"summary": "it printed no JSON"}
    if not report["nvrtc"] and "WHEREFORE_NVRTC" not in os.environ:
        # A machine with PyTorch but no CUDA toolkit still has NVRTC, among PyTorch's wheels.
        for folder in sys.path:
            for library in Path(folder).glob("nvidia/*/lib/libnvrtc.so.1[0-9]"):
                os.environ["WHEREFORE_NVRTC"] = str(library)
                return doctor(setting, deadline)
    if report["problem"] or not report["gpu"]:
        finished.status = "failed"
    summary = report["problem"] or (report["gpu"]["name"] if report["gpu"] else "no GPU")
    return finished.result() | {"report": report, "summary": summary}


def probes(setting: Setting, deadline: float) -> Result:
    path = setting.scratch / "probes.json"
    result = run_tests([setting.bundle / "probes", "--include-ignored"], deadline, {"WHEREFORE_PROBES_OUT": str(path)})
    if path.exists():
        return result | {"outputs": json.loads(path.read_text())}
    if result["status"] == "passed":
        return result | {"status": "failed", "summary": "no outputs were written"}
    return result


def kernels(setting: Setting, deadline: float) -> Result:
    return run_tests([setting.bundle / "engine", "--ignored"], deadline)


def gradcheck(setting: Setting, deadline: float) -> Result:
    finished = run([setting.wherefore, "gradcheck", "--device", "cuda"], deadline)
    return finished.result() | {"output": finished.stdout[-LOG_CHARACTERS:].splitlines()}


def sanitizer(setting: Setting, deadline: float) -> Result:
    tests: Command = [setting.bundle / "engine", "--ignored", "--test-threads", "1", "operations::"]
    if setting.rehearse:
        listed = run([*tests, "--list"], deadline)
        if listed.status == "passed" and ": test" in listed.stdout:
            return {"status": "skipped", "summary": "compute-sanitizer needs a real GPU; its tests exist"}
        return listed.result() | {"status": "failed", "summary": "the filter matches no test"}
    program = cuda_tool("compute-sanitizer")
    if program is None:
        return {"status": "skipped", "summary": "compute-sanitizer was not found"}
    tools = {
        tool: run_tests([program, "--tool", tool, "--error-exitcode", "1", "--print-limit", "10", *tests], limit)
        for tool, limit in share(deadline, SANITIZER_WEIGHTS)
    }
    summary = ", ".join(f"{tool} {result['status']}" for tool, result in tools.items())
    return {"status": worst(tools.values()), "tools": tools, "summary": summary}


def train(setting: Setting, deadline: float) -> Result:
    command: Command = [setting.wherefore, "train", "conditional", *setting.workload(deadline)]
    short = ["--max-steps", "2" if setting.rehearse else "100"]
    runs: dict[str, Result] = {}
    for name, limit in share(deadline, {"short": 1, "short_again": 1, "full": 1 if setting.rehearse else 3}):
        out = setting.scratch / name
        finished = run([*command, "--out", out, *(short if setting.rehearse or name != "full" else [])], limit)
        result = runs[name] = finished.result()
        if finished.status != "passed":
            continue
        result["weights_sha256"] = hashlib.sha256((out / "model.safetensors").read_bytes()).hexdigest()
        if name == "full":
            result["metrics"] = json.loads((out / "metrics.json").read_text())
            if setting.rehearse:
                result["metrics"] = {"test": result["metrics"]["test"]}
            else:
                result["wall_seconds"] = round(finished.seconds, 2)

    if (status := worst(runs.values())) != "passed":
        return {"status": status, "runs": runs}
    identical = runs["short"]["weights_sha256"] == runs["short_again"]["weights_sha256"]
    timing = "" if setting.rehearse else f"trained in {runs['full']['wall_seconds']} s; "
    return {
        "status": "passed" if identical else "failed",
        "bit_identical": identical,
        "runs": runs,
        "summary": f"{timing}two short runs {'are bit-identical' if identical else 'DIFFER'}",
    }
