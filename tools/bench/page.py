"""docs/performance.md and its chart, from benches/results/ and the prose of performance.md beside this file."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from string import Template

from bench import REPOSITORY, Result
from bench.chart import chart
from bench.figures import contestants, duration, memory, size_of, table, with_spread
from bench.interfaces import INTERFACES
from bench.operations import label, speedups
from bench.peers import tables
from bench.peers.rows import PEER_ROWS
from bench.ratios import speedup
from bench.results import CHECKS, Rows, about
from bench.targets import TARGETS, Target, stated, verdict
from bench.waits import CPU_WAITS, WAITS
from bench.workloads import HEADLINE, HEADLINE_BF16, TUNED, UNTUNED, UNTUNED_BF16, Row

BESIDE_CUBLAS = {"operations-w2": "W2", "operations-w3": "W3"}
EPOCHS = {"shuffled": "Shuffled batches", "shared": "`--share-clauses`", "joint": "`--context joint`, another model"}


def comparisons(chosen: dict[str, Row], rows: Rows) -> str:
    def line(name: str) -> list[str]:
        result, entries = rows[name], contestants(rows[name])
        cells = [f"{chosen[name].label} (`{name}`)", size_of(result), with_spread(result["wherefore"]["ms"])]
        for entry, ratio in entries[1:]:
            cells += [with_spread(entry["ms"]), f"**{ratio:.2f}x**"]
        best = f"`{result['best']}`"
        if name in TUNED and not any("compiled" in name for name in result["arrangements"]):
            best += "; `torch.compile` left out"
        if result["excluded"]:
            best += f"; not timed: {', '.join(result['excluded'])}"
        for source, instead in result.get("stand_ins", {}).items():
            cells[1] += f"; **{instead} stands in for the {source}**"
        return [*cells, " / ".join(memory(entry) for entry, _ in entries), best]

    plain = ["Plain PyTorch", "Ratio"] * (chosen.keys() <= TUNED.keys())
    header = ["Row", "Size", "wherefore", "Best PyTorch", "Ratio", *plain, "Peak MB of each", "The best"]
    lines = [line(name) for name in chosen if name in rows]
    return table(header, lines) if lines else ""


def beside_libtorch(rows: Rows) -> str:
    def line(name: str, program: str, found: Result) -> list[str]:
        python = rows[name]["arrangements"].get(program.removesuffix("-libtorch"), {})
        times = [with_spread(found["engine_ms"]), with_spread(found["ms"]), f"**{speedup(found):.2f}x**"]
        same = f"{speedup(python):.2f}x" if "ms" in python else ""
        return [f"{TUNED[name].label} (`{name}`)", *times, same, memory(found), f"`{program}`"]

    lines = [
        line(name, program, found)
        for name in TUNED
        for program, found in rows.get(name, {}).get("arrangements", {}).items()
        if program.endswith("-libtorch") and found["status"] == "passed"
    ]
    header = ["Row", "wherefore", "libtorch", "Ratio", "Against the same in Python", "Its peak MB", "Arrangement"]
    return table(header, lines) if lines else ""


def details(result: Result) -> Iterator[str]:
    if "epochs" in result:
        yield f"{result['epochs']} epochs, {result['share']:.1%} in steps and evaluation"
    if "p95_ms" in result:
        yield f"95% within {duration(result['p95_ms'])}"
    if "predictions" in result:
        yield f"{result['predictions'] / result['ms']['median'] * 1000:,.0f} a second"
    if "saving_ms" in result:
        yield f"saving the model takes {with_spread(result['saving_ms'])}"


def waits(rows: Rows) -> str:
    lines = [
        [
            f"{title} (`{name}`)",
            with_spread(found["ms"]),
            f"{found['runs']:,}",
            memory(found),
            ", ".join(details(found)),
        ]
        for name, (title, _) in WAITS.items()
        if (found := rows.get(name))
    ]
    return table(["Wait", "Time", "Runs", "Peak MB", ""], lines) if lines else ""


def interfaces(rows: Rows) -> str:
    def finding(result: Result) -> str:
        if "outside_share" in result:
            return f"{result['outside_share']:.1%} is outside the encoder's layers"
        rust = f"{result['samples']:,} samples; Rust takes {with_spread(result['rust_ms'])}"
        if "extra_share" in result:
            return f"{rust}, so {result['extra_share']:+.1%}"
        return f"{rust}, so {result['extra_microseconds']:+.0f} µs for each"

    found = [(name, title) for name, (title, _) in INTERFACES.items() if name in rows]
    lines = [[f"{title} (`{name}`)", with_spread(rows[name]["ms"]), finding(rows[name])] for name, title in found]
    return table(["Row", "Time", ""], lines) if lines else ""


def epochs(rows: Rows) -> str:
    if not (result := rows.get("epoch")):
        return ""
    minutes = {
        name: result[name]["ms"]["median"] / result[name]["tokens_per_step"] * result[name]["tokens_per_epoch"] / 60000
        for name in EPOCHS
    }
    lines = (
        [
            title,
            size_of({"wherefore": result[name]}),
            with_spread(result[name]["ms"]),
            f"{result[name]['tokens_per_epoch']:,}",
            f"{minutes[name]:.3g} min",
            f"{minutes['shuffled'] / minutes[name]:.2f}x",
        ]
        for name, title in EPOCHS.items()
    )
    return table(["Batches", "Timed", "A step", "Tokens in an epoch", "An epoch, scaled", "Against shuffled"], lines)


def checks(rows: Rows) -> str:
    lines = [
        [f"`{name}`", found["status"], found.get("summary", "").replace("\n", "; ").replace("|", "/"), found["commit"]]
        for name in CHECKS
        if (found := rows.get(name))
    ]
    return table(["Check", "Result", "", "Commit"], lines) if lines else ""


def tunings(rows: Rows) -> str:
    lines = [
        [row.label, duration(found["default_step_ms"]), duration(found["tuned_step_ms"]), f"{found['seconds']:.0f} s"]
        for name, row in HEADLINE.items()
        if (found := rows.get(name, {}).get("tuning"))
    ]
    return table(["Row", "A step by default", "After `wherefore tune`", "Tuning took"], lines) if lines else ""


def kernels(rows: Rows) -> str:
    def line(workload: str, operation: Result) -> list[str]:
        ratios = ", ".join(f"{lead:.2f}x `{variant}`" for variant, lead in speedups(operation).items())
        time = f"{operation['ms']['median'] * 1000:,.1f} µs"
        return [workload, label(operation), str(len(operation["places"])), time, ratios]

    found = {workload: rows[name]["beside_pytorch"] for name, workload in BESIDE_CUBLAS.items() if name in rows}
    lines = [line(workload, operation) for workload, operations in found.items() for operation in operations]
    return table(["Workload", "Operation and sizes", "In a step", "Each", "Against PyTorch"], lines) if lines else ""


def target_table(devices: list[Rows]) -> str:
    def cells(target: Target, kind: str) -> list[str]:
        if (bound := target.bound(kind)) is None:
            return ["", ""]
        own = [rows for rows in devices if about(rows, "kind") == kind]
        verdicts = []
        for rows in own:
            word, figure = verdict(target, bound, rows)
            where = f"{about(rows, 'device')}: " * (len(own) > 1)
            verdicts.append(where + (f"**{word}**" if word == "missed" else word) + f": {figure}" * bool(figure))
        return [stated(target, bound), "; ".join(verdicts) or "not measured"]

    gpus = [about(rows, "device") for rows in devices if about(rows, "kind") == "cuda"]
    lines = ([f"{each.name}, {each.relation}", *cells(each, "cuda"), *cells(each, "cpu")] for each in TARGETS)
    return table(["Target", "H100", f"On {gpus[0]}" if len(gpus) == 1 else "Result", "CPU", "Result"], lines)


# Each section's table, and the rows that it should have.
SECTIONS: dict[str, tuple[Callable[[Rows], str], list[str]]] = {
    "headline": (partial(comparisons, HEADLINE), list(HEADLINE)),
    "bf16": (partial(comparisons, HEADLINE_BF16), list(HEADLINE_BF16)),
    "libtorch": (beside_libtorch, []),
    "peers": (tables.fastest, list(PEER_ROWS)),
    "every_peer": (tables.every_peer, []),
    "untuned_bf16": (partial(comparisons, UNTUNED_BF16), list(UNTUNED_BF16)),
    "checks": (checks, []),
    "tunings": (tunings, []),
    "kernels": (kernels, list(BESIDE_CUBLAS)),
    "untuned": (partial(comparisons, UNTUNED), list(UNTUNED)),
    "waits": (waits, list(WAITS)),
    "interfaces": (interfaces, list(INTERFACES)),
    "epoch": (epochs, []),
}


def section(name: str, devices: list[Rows]) -> str:
    write, expected = SECTIONS[name]
    paragraphs = []
    for rows in filter(write, devices):
        paragraphs += [f"On {about(rows, 'device')}:", write(rows)]
        elsewhere = CPU_WAITS | INTERFACES if about(rows, "kind") == "cuda" else {}
        if lacking := [f"`{row}`" for row in expected if row not in rows and row not in elsewhere]:
            paragraphs.append(f"Not measured: {', '.join(lacking)}.")
    return "\n\n".join(paragraphs) or "Not measured."


def files(devices: list[Rows]) -> dict[Path, str]:
    keys = {"Device": "device", "Host": "host", "PyTorch": "pytorch", "Commit": "commit", "Date": "date"}
    on_gpu = any(about(rows, "kind") == "cuda" for rows in devices)
    page = Template(Path(__file__).with_name("performance.md").read_text()).substitute(
        {name: section(name, devices) for name in SECTIONS},
        caveat="" if on_gpu else "**Nothing has been measured on a GPU.** ",
        machines=table(list(keys), ([about(rows, key) for key in keys.values()] for rows in devices)),
        targets=target_table(devices),
    )
    return {REPOSITORY / "docs/performance.md": page, REPOSITORY / "docs/performance.svg": chart(devices)}
