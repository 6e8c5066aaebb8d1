"""Every target, and whether the results meet it. A GPU's are for an H100."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench import Result
from bench.operations import speedups
from bench.peers.rows import PEER_ROWS, PRECISIONS, precision_of
from bench.results import Rows
from bench.workloads import HEADLINE_BF16, UNTUNED, UNTUNED_BF16, W1, W2, W3, W4, W5, W6, headline

RELATIONS = {"at most": operator.le, "under": operator.lt, "at least": operator.ge, "over": operator.gt}
# Over the best and over plain PyTorch, each on the CPU and on a GPU.
SPEEDUPS = {W1: ((2, 4), (None, 15)), W2: ((1, 1.4), (2, 5)), W3: ((1, 2), (1.3, 6)), W4: ((None, 3), (3, 10))}
# Dense bf16 rates: half of the rates "with sparsity" in NVIDIA's specifications, which are 1,513, 1,671, 1,979, 1,979
# and 624. The first entry that is part of the GPU's name applies.
PEAK_TFLOPS = {"H100 PCIe": 756.5, "H100 NVL": 835.5, "H100": 989.5, "H200": 989.5, "A100": 312}
# Ten times the predictions may take this much more memory, for the allocator's sake.
MEMORY_GROWTH = 1.25
# To predict with BERT-base on the CPU.
MOST_MEGABYTES = {"f32": 550, "bf16": 350, "int8": 250}
# To the first answer of BERT-base. No precision may be slower than f32 was when it was the only one.
BERT_START_MS = 154
RATIO = "{:.2f}x"

Measure = Callable[[Result, Rows], float | None]


@dataclass(frozen=True)
class Target:
    name: str
    rows: list[str]
    measure: Measure
    relation: str
    unit: str
    """A format for the measure."""
    cpu: float | None
    gpu: float | None
    precision: str | None = None
    """Of the peers that it is set against."""

    def lacks_a_rival(self, result: Result) -> bool:
        """One that failed might have been the best."""
        if self.measure is OVER_BEST:
            return bool(result["excluded"])
        peers = result["peers"].items() if self.precision else []
        return any(precision_of(name) == self.precision and peer["status"] != "passed" for name, peer in peers)

    def bound(self, kind: str) -> float | None:
        return self.gpu if kind == "cuda" else self.cpu


def value_of(*keys: str, scale: float = 1) -> Measure:
    def measure(result: Any, _: Rows) -> float | None:
        for key in keys:
            result = result and result.get(key)
        return None if result is None else scale * result

    return measure


OVER_BEST = value_of("speedup_over_best")


def share_of_peak(result: Result, _: Rows) -> float | None:
    peak = next((tflops for name, tflops in PEAK_TFLOPS.items() if name in result["device"]), None)
    return peak and result["wherefore"]["flops_per_step"] / result["wherefore"]["ms"]["median"] / 1e9 / peak


def share_of_plain_memory(result: Result, rows: Rows) -> float | None:
    """Of what PyTorch allocated, not of the larger amount that its allocator reserved."""
    plain = value_of("arrangements", "plain", "allocated_bytes")(result, rows)
    return plain and result["wherefore"]["device_bytes"] / plain


def memory_growth(result: Result, rows: Rows) -> float | None:
    return result["host_bytes"] / rows["hundred-thousand"]["host_bytes"] if "hundred-thousand" in rows else None


def share_of_cpu_peak(result: Result, rows: Rows) -> float | None:
    ms = value_of("ours", "bf16", "ms", "median")(result, rows)
    return ms and result["flops"] / ms / 1e6 / result["peak_bf16_gflops"]


def over_own_f32(name: str, result: Result, rows: Rows) -> float | None:
    wide = value_of(name, "wherefore", "ms", "median")(rows, rows)
    return wide and wide / result["wherefore"]["ms"]["median"]


def least_lead(variant: str, result: Result, _: Rows) -> float | None:
    return min((leads[variant] for leads in map(speedups, result["beside_pytorch"]) if variant in leads), default=None)


def step_targets() -> Iterator[Target]:
    step, memory = value_of("wherefore", "ms", "median"), value_of("wherefore", "device_bytes", scale=1e-6)
    others: dict[str, list[tuple[str, Measure, str, str, float]]] = {
        "w1": [("step", step, "at most", "{:.3g} ms", 0.3), ("memory", memory, "under", "{:,.0f} MB", 1000)],
        "w2": [
            ("share of the dense bf16 peak", share_of_peak, "at least", "{:.1%}", 0.55),
            ("share of plain's memory", share_of_plain_memory, "at most", "{:.0%}", 0.5),
        ],
        "w3": [("step", step, "at most", "{:.3g} ms", 3)],
    }
    for workload, (best, plain) in SPEEDUPS.items():
        title, rows = workload.name.upper(), headline(workload)
        yield Target(f"{title} against best", rows, OVER_BEST, "at least", RATIO, *best)
        yield Target(f"{title} against plain", rows, value_of("speedup_over_plain"), "at least", RATIO, *plain)
        for name, measure, relation, unit, bound in others.get(workload.name, []):
            yield Target(f"{title} {name}", rows, measure, relation, unit, None, bound)
    for name, is_bilstm, bound in (("BiLSTM", True, 2), ("transformers", False, 1)):
        rows = [row for row, each in UNTUNED.items() if each.is_bilstm == is_bilstm]
        yield Target(f"Untuned sizes against best, {name}", rows, OVER_BEST, "at least", RATIO, 1, bound)


def bf16_targets() -> Iterator[Target]:
    for workload, bound in ((W1, 3), (W2, 1.3), (W3, 1.3)):
        title = f"{workload.name.upper()} in bf16"
        for sizes, chosen in (("", HEADLINE_BF16), (", untuned sizes", UNTUNED_BF16)):
            rows = [name for name, row in chosen.items() if row.workload is workload]
            name = f"{title} against best in either precision{sizes}"
            yield Target(name, rows, OVER_BEST, "at least", RATIO, bound, None)
        if workload is not W1:
            measure = partial(over_own_f32, workload.name)
            yield Target(f"{title} against our f32", [f"{workload.name}-bf16"], measure, "at least", RATIO, 1.8, None)
    rows = [name for name, row in UNTUNED_BF16.items() if row.workload in (W5, W6)]
    yield Target("W5 and W6 in bf16 against best in either precision", rows, OVER_BEST, "at least", RATIO, 1.3, None)


def interface_targets() -> Iterator[Target]:
    rows, share = ["python-dicts", "python-file", "python-albert"], value_of("extra_share")
    yield Target("Python's extra time for a large batch", rows, share, "at most", "{:.1%}", 0.05, None)
    name, extra = "Python's extra time for one BiLSTM prediction", value_of("extra_microseconds")
    yield Target(name, ["python-singly"], extra, "under", "{:.0f} µs", 50, None)
    rows, share = ["outside-spans", "outside-pairs"], value_of("outside_share")
    yield Target("Raw text: a prediction's share outside the encoder", rows, share, "under", "{:.1%}", 0.05, None)


def peer_targets() -> Iterator[Target]:
    batches, single = ([name for name, row in PEER_ROWS.items() if row.one_at_a_time == each] for each in (False, True))

    def against_best(title: str, rows: list[str], precision: str, bound: float) -> Target:
        name, measure = f"{title} in {precision} against the best peer", value_of("against", precision, "speedup")
        return Target(name, rows, measure, "at least", RATIO, bound, None, precision)

    yield against_best("Prediction", batches, "bf16", 1.3)
    name = "Prediction in bf16, share of the measured peak"
    yield Target(name, batches, share_of_cpu_peak, "at least", "{:.0%}", 0.8, None)
    yield against_best("Prediction", batches, "int8", 1.5)
    measure = value_of("against", "int8", "speedup_over_openvino_defaults")
    yield Target("Prediction in int8 against OpenVINO's defaults", batches, measure, "at least", RATIO, 2, None)
    yield from (against_best("One text at a time", single, precision, 1.5) for precision in PRECISIONS)
    for precision, bound in MOST_MEGABYTES.items():
        name = f"Memory to predict with BERT-base in {precision}"
        measure = value_of("ours", precision, "host_bytes", scale=1e-6)
        yield Target(name, ["peers-bert"], measure, "at most", "{:,.0f} MB", bound, None)


def kernel_targets() -> Iterator[Target]:
    both = ["operations-w2", "operations-w3"]
    for name, rows, variant, relation, bound in (
        ("Each GEMM with its epilogue against cuBLAS's bare GEMM", both, "alone", "at least", 0.95),
        ("The same against cuBLAS and a separate kernel", both, "separate", "over", 1),
        ("W2's attention against FlashAttention", both[:1], "flash", "at least", 5),
    ):
        yield Target(name, rows, partial(least_lead, variant), relation, RATIO, None, bound)


def command_targets() -> Iterator[Target]:
    wait, prepare = value_of("ms", "median"), value_of("wherefore", "prepare_ms")
    for row, text in {"cold-start": "spaced words", "cold-start-unspaced": "unsegmented Chinese"}.items():
        yield Target(f"Start to first prediction, BiLSTM, {text}", [row], wait, "at most", "{:,.0f} ms", 100, 1000)
    for precision in PRECISIONS:
        name, rows = f"Start to first prediction, BERT-base in {precision}", [f"cold-start-bert-{precision}"]
        yield Target(name, rows, wait, "at most", "{:,.0f} ms", BERT_START_MS, None)
    name = "A run's share in steps and evaluation"
    yield Target(name, ["run", "five-folds"], value_of("share"), "at least", "{:.0%}", 0.85, 0.85)
    yield Target("Preparing a W1 batch on the host", ["w1-attention"], prepare, "under", "{:.2g} ms", 0.1, None)
    name = "Bounded memory: a million predictions against 100,000"
    yield Target(name, ["million"], memory_growth, "at most", RATIO, MEMORY_GROWTH, MEMORY_GROWTH)
    yield Target("`experiment table4`", ["table4"], value_of("wall_seconds"), "under", "{:.3g} s", None, 90)
    for data, score, bound in (
        ("demo", "auc", 0.8),
        ("corpus", "f1", 0.82),
        ("corpus", "auc", 0.9),
        ("corpus", "gf1", 0.6),
    ):
        measure = value_of("runs", data, "test", score)
        yield Target(f"The joint model's `{score}`, {data}", ["joint"], measure, "at least", "{:.3g}", None, bound)


TARGETS = [
    *step_targets(),
    *bf16_targets(),
    *peer_targets(),
    *kernel_targets(),
    *command_targets(),
    *interface_targets(),
]


def verdict(target: Target, bound: float, rows: Rows) -> tuple[str, str]:
    """`met`, `missed`, `open` or `not measured`, and the figure. The worst row decides."""
    found = {row: target.measure(rows[row], rows) for row in target.rows if rows.get(row, {}).get("status") == "passed"}
    values = {row: value for row, value in found.items() if value is not None}
    if not values:
        return "not measured", ""
    worst = target.unit.format((min if target.relation in ("at least", "over") else max)(values.values()))
    if any(rows[row].get("stand_ins") for row in values):
        return "open", f"{worst}, but on other inputs than the target's"
    if missed := [f"`{row}`" for row, value in values.items() if not RELATIONS[target.relation](value, bound)]:
        return "missed", worst + f" ({', '.join(missed)})" * (len(target.rows) > 1)
    unsure = [row for row in values if target.lacks_a_rival(rows[row])]
    if lacking := [f"`{row}`" for row in target.rows if row not in values or row in unsure]:
        return "open", f"{worst}, but incomplete for {', '.join(lacking)}"
    return "met", worst


def stated(target: Target, bound: float) -> str:
    return target.unit.replace(".2f", "g").replace(".1%", ".0%").format(bound)


def verdicts(name: str, kind: str, rows: Rows) -> Iterator[str]:
    """A line for each target that one row has a figure for."""
    for target in TARGETS:
        if name in target.rows and (bound := target.bound(kind)) is not None:
            word, figure = verdict(replace(target, rows=[name]), bound, rows)
            if figure:
                yield f"{word:7}{target.name}, {target.relation} {stated(target, bound)}: {figure}".replace("`", "")
