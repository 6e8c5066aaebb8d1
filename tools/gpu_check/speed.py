"""The parts that time the engine."""

import csv
import json
import statistics
import tempfile
import time
from pathlib import Path

from gpu_check import REPOSITORY, targets
from gpu_check.process import LOG_CHARACTERS, Command, Result, combine, run, share
from gpu_check.setting import Setting, cuda_tool

# The default context goes first, with time to fill torch.compile's cache for the others.
CONTEXT_WEIGHTS = {"attention": 3, "bilstm": 2, "concat": 2}
FEW_STEPS = ["--batches", "2", "--steps", "2", "--repeats", "1"]
SECONDS_TO_REPORT = 3
MOST_LAUNCHES = {"w1": 200, "w2": 1200, "w3": 1200}
DURATION = "gpu__time_duration.sum"


def compare(setting: Setting, workload: str, options: list[str], deadline: float) -> Result:
    out = Path(tempfile.mkdtemp(dir=setting.scratch)) / "report.json"
    command = [setting.python, str(REPOSITORY / "tools/pytorch/compare.py"), *setting.workload(workload, deadline)]
    command += ["--binary", str(setting.wherefore), *options, "--out", str(out)]
    command += ["--seconds", str(max(deadline - time.monotonic() - SECONDS_TO_REPORT, 0))]
    if setting.rehearse:
        command += ["--rehearse", "--threads", "1", *FEW_STEPS]
    finished = run(command, deadline)
    if not out.exists():
        return finished.result()
    report: Result = json.loads(out.read_text())
    result = finished.result() | report
    notes = []
    if "best" in report:
        result["targets"] = targets.of_step(report)
        notes.append(f"{report['engine']['step_ms']['median']:.3f} ms, {report['engine']['device_bytes'] / 1e6:.0f} MB")
        if peak := result["targets"].get("share_of_peak", {}).get("value"):
            notes.append(f"{peak:.0%} of the dense bf16 peak")
        notes.append(f"{report['speedup_over_plain']:.1f}x plain, {report['speedup_over_best']:.1f}x {report['best']}")
        if missed := targets.missed(result["targets"]):
            notes.append("targets missed: " + ", ".join(missed))
    if report["excluded"]:
        notes.append("excluded: " + ", ".join(report["excluded"]))
        result["log"] = finished.stderr[-LOG_CHARACTERS:]
        if setting.rehearse:
            result["status"] = "failed"
    return result | {"summary": "; ".join(notes) or result["status"]}


def w1(setting: Setting, deadline: float) -> Result:
    limits = share(deadline, CONTEXT_WEIGHTS)
    return combine("contexts", {name: compare(setting, "w1", ["--context", name], limit) for name, limit in limits})


def w2(setting: Setting, deadline: float) -> Result:
    return compare(setting, "w2", ["--repeats", "3"], deadline)


def w3(setting: Setting, deadline: float) -> Result:
    return compare(setting, "w3", [], deadline)


def time_operations(setting: Setting, workload: str, deadline: float) -> Result:
    bench: Command = [setting.wherefore, "bench", *setting.workload(workload, deadline), "--operations"]
    finished = run([*bench, *FEW_STEPS * setting.rehearse], deadline)
    if finished.status != "passed":
        return finished.result()
    path = setting.scratch / f"{workload}-operations.json"
    path.write_text(finished.stdout)
    script = REPOSITORY / "tools/pytorch/operations.py"
    finished = run([setting.python, script, path, *["--rehearse"] * setting.rehearse], deadline)
    if finished.status != "passed":
        return finished.result()
    found = json.loads(finished.stdout)["operations"]
    if not found:
        return {"status": "failed", "summary": "the engine timed no operation"}
    for operation in found:
        if lengths := operation.pop("lengths", None):
            operation |= {"sequences": len(lengths), "tokens": sum(lengths), "longest": max(lengths)}
        if not setting.rehearse:
            operation["targets"] = targets.of_operation(workload, operation)
    lines = [f"{len(found)} operations", *(targets.describe_operation(each) for each in found if not setting.rehearse)]
    return {"status": "passed", "operations": found, "summary": "\n".join(lines)}


def operations(setting: Setting, deadline: float) -> Result:
    limits = share(deadline, {"w2": 2, "w3": 1})
    return combine("workloads", {name: time_operations(setting, name, limit) for name, limit in limits})


def read_launches(log: str) -> list[tuple[str, float]]:
    """Each launch's kernel and microseconds, from ncu's CSV, among whose rows are its own messages."""
    rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    return [
        (row["Kernel Name"], float(row["Metric Value"].replace(",", "")) / 1000)
        for row in rows
        if row["Metric Name"] == DURATION and row["Metric Unit"] in ("ns", "nsecond")
    ]


def profile_one(setting: Setting, ncu: str | None, name: str, deadline: float) -> Result:
    """`name` is a context of w1, or another workload."""
    workload, context = ("w1", ["--context", name]) if name in CONTEXT_WEIGHTS else (name, [])
    bench: Command = [setting.wherefore, "bench", *setting.workload(workload, deadline), *context, *FEW_STEPS]
    if ncu is None:
        result = run(bench, deadline).result()
        return {"status": "skipped", "summary": "ran without ncu"} if result["status"] == "passed" else result
    path = setting.scratch / f"ncu-{name}.csv"
    options = ["--clock-control", "none", "--cache-control", "none", "--metrics", DURATION, "--print-units", "base"]
    options += ["--launch-count", str(MOST_LAUNCHES[workload]), "--csv", "--log-file", str(path)]
    finished = run([ncu, *options, *bench], deadline)
    log = path.read_text(errors="replace") if path.exists() else ""
    launches = read_launches(log)
    if finished.status != "passed" or not launches:
        finished.stdout += log
        finished.status = "failed" if finished.status == "passed" else finished.status
        return finished.result()
    times: dict[str, list[float]] = {}
    for kernel, microseconds in launches:
        times.setdefault(kernel, []).append(microseconds)
    kernels = {
        kernel: {"launches": len(each), "median_us": statistics.median(each), "total_us": round(sum(each), 3)}
        for kernel, each in sorted(times.items(), key=lambda item: -sum(item[1]))
    }
    return {
        "status": "passed",
        "kernels": kernels,
        "launches_in_order": [f"{kernel} {microseconds:.2f} us" for kernel, microseconds in launches],
        "summary": f"{len(kernels)} kernels; most time in {next(iter(kernels))}",
    }


def profile(setting: Setting, deadline: float) -> Result:
    ncu = None if setting.rehearse else cuda_tool("ncu")
    limits = share(deadline, {"w2": 12, "w3": 12, **CONTEXT_WEIGHTS})
    return combine("workloads", {name: profile_one(setting, ncu, name, limit) for name, limit in limits})
