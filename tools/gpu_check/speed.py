"""The parts that time workload W1."""

import csv
import json
import statistics
import time

from gpu_check import REPOSITORY
from gpu_check.process import LOG_CHARACTERS, Command, Result, run, share, worst
from gpu_check.setting import Setting, cuda_tool

# The default context goes first, with time to fill torch.compile's cache for the others.
CONTEXT_WEIGHTS = {"attention": 3, "bilstm": 2, "concat": 2}
FEW_STEPS = ["--batches", "2", "--steps", "2", "--repeats", "1"]
SECONDS_TO_REPORT = 3
MOST_LAUNCHES = 200
DURATION = "gpu__time_duration.sum"


def against_targets(report: Result) -> Result:
    """The targets are set for an H100. `met` is null where a missing baseline leaves it open."""
    step, memory = report["engine"]["step_ms"]["median"], report["engine"]["device_bytes"]
    plain, best = report["speedup_over_plain"], report["speedup_over_best"]
    return {
        "step_ms": {"value": step, "at_most": 0.3, "met": step <= 0.3},
        "speedup_over_best": {
            "value": best,
            "at_least": 4,
            "met": best >= 4 and (None if report["excluded"] else True),
        },
        "speedup_over_plain": {"value": plain, "at_least": 15, "met": plain >= 15},
        "device_bytes": {"value": memory, "under": 10**9, "met": memory < 10**9},
    }


def compare(setting: Setting, context: str, deadline: float) -> Result:
    out = setting.scratch / f"w1-{context}.json"
    command: list[str] = [setting.python, str(REPOSITORY / "tools/pytorch/compare.py"), *setting.workload(deadline)]
    command += ["--binary", str(setting.wherefore), "--context", context, "--out", str(out)]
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
        targets = result["targets"] = against_targets(report)
        notes.append(f"{targets['step_ms']['value']:.3f} ms, {report['engine']['device_bytes'] / 1e6:.0f} MB")
        notes.append(f"{report['speedup_over_plain']:.1f}x plain, {report['speedup_over_best']:.1f}x {report['best']}")
        if missed := [name for name, target in targets.items() if target["met"] is False]:
            notes.append("targets missed: " + ", ".join(missed))
    if report["excluded"]:
        notes.append("excluded: " + ", ".join(report["excluded"]))
        result["log"] = finished.stderr[-LOG_CHARACTERS:]
        if setting.rehearse:
            result["status"] = "failed"
    return result | {"summary": "; ".join(notes) or result["status"]}


def for_each_context(results: dict[str, Result]) -> Result:
    lines = [f"{context}: {result.get('summary', result['status'])}" for context, result in results.items()]
    return {"status": worst(results.values()), "contexts": results, "summary": "\n".join(lines)}


def w1(setting: Setting, deadline: float) -> Result:
    return for_each_context({name: compare(setting, name, limit) for name, limit in share(deadline, CONTEXT_WEIGHTS)})


def read_launches(log: str) -> list[tuple[str, float]]:
    """Each launch's kernel and microseconds, from ncu's CSV, among whose rows are its own messages."""
    rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    return [
        (row["Kernel Name"], float(row["Metric Value"].replace(",", "")) / 1000)
        for row in rows
        if row["Metric Name"] == DURATION and row["Metric Unit"] in ("ns", "nsecond")
    ]


def profile_context(setting: Setting, ncu: str | None, context: str, deadline: float) -> Result:
    bench: Command = [setting.wherefore, "bench", *setting.workload(deadline), "--context", context, *FEW_STEPS]
    if ncu is None:
        result = run(bench, deadline).result()
        return {"status": "skipped", "summary": "ran without ncu"} if result["status"] == "passed" else result
    path = setting.scratch / f"ncu-{context}.csv"
    options = ["--clock-control", "none", "--cache-control", "none", "--metrics", DURATION, "--print-units", "base"]
    options += ["--launch-count", str(MOST_LAUNCHES), "--csv", "--log-file", str(path)]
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
    limits = share(deadline, CONTEXT_WEIGHTS)
    return for_each_context({name: profile_context(setting, ncu, name, limit) for name, limit in limits})
