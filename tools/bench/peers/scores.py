"""Turns the times and answers of a row's contestants into ratios and errors."""

import statistics
from collections.abc import Sequence

from bench import Result
from bench.peers.rows import OPENVINO_DEFAULTS, PRECISIONS, precision_of

# A peer that is this many times slower than the quickest at its precision gets no more runs.
HOPELESS = 1.25
# Two f32 implementations agree to this. More means that a peer was given another model or other tokens.
F32_TOLERANCE = 1e-4


def errors(probabilities: Sequence[float], reference: Sequence[float]) -> dict[str, float]:
    differences = [abs(each - expected) for each, expected in zip(probabilities, reference, strict=True)]
    return {"max": max(differences), "mean": statistics.fmean(differences)}


def hopeless(first_runs: dict[str, float], estimates: dict[str, float]) -> list[str]:
    """A first run also compiles a kernel for each shape, so a peer's estimate from warm batches can save it."""

    def is_behind(peer: str) -> bool:
        quickest = min(ms for other, ms in first_runs.items() if precision_of(other) == precision_of(peer))
        return min(first_runs[peer], estimates[peer]) > HOPELESS * quickest

    return [peer for peer in first_runs if peer != OPENVINO_DEFAULTS and is_behind(peer)]


def matrix_flops(config: Result, lengths: Sequence[int], every_token: bool = False) -> int:
    """Of an encoder's layers. Unless `every_token`, the last needs only keys and values for tokens after the first."""
    hidden, inner, layers = (int(config[key]) for key in ("hidden_size", "intermediate_size", "num_hidden_layers"))

    def layer(queries: int, keys: int) -> int:
        return 4 * hidden * (keys * hidden + queries * (hidden + inner + keys))

    return sum((layers - 1) * layer(length, length) + layer(length if every_token else 1, length) for length in lengths)


def comparison(ours: dict[str, Result], peers: dict[str, Result]) -> dict[str, Result]:
    """For each precision at which both sides were timed: the quickest peer, and our speed-up over it."""
    timed = {name: peer["ms"]["median"] for name, peer in peers.items() if peer["status"] == "passed"}
    found = {}
    for precision in PRECISIONS:
        rivals = [name for name in timed if precision_of(name) == precision]
        if rivals and ours[precision]["status"] == "passed":
            best, ms = min(rivals, key=timed.__getitem__), ours[precision]["ms"]["median"]
            found[precision] = {"best": best, "speedup": timed[best] / ms}
            if OPENVINO_DEFAULTS in timed:
                found[precision]["speedup_over_openvino_defaults"] = timed[OPENVINO_DEFAULTS] / ms
    return found
