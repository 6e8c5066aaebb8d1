"""The ways of running a training step in PyTorch that the engine is compared with."""

from dataclasses import dataclass, replace

PACKED = 0
EXACT = 1000


@dataclass(frozen=True)
class Arrangement:
    precision: str
    """`f32`, `tf32`, or `fp16` (LSTMs in fp16, the rest in TF32, master weights in f32)."""
    buckets: int = PACKED
    """At most this many length buckets; `PACKED` is one packed sequence, `EXACT` a bucket for each length."""
    plain: bool = False
    """The reference model and default Adam, with nothing tuned."""
    graph: bool = False
    """One CUDA graph for the whole step, and so the same padded shapes for every batch."""
    streams: bool = False
    aligned: bool = False
    compiled: bool = False

    @property
    def name(self) -> str:
        if self.plain:
            return "plain"
        shape = {PACKED: "packed", EXACT: "exact"}.get(self.buckets, f"buckets{self.buckets}")
        options = [option for option in ("graph", "streams", "aligned", "compiled") if getattr(self, option)]
        return "-".join([shape, self.precision, *options])


def starting_points(device: str, engine_precision: str) -> list[Arrangement]:
    """Plain first, then the likeliest winners, in case time runs out."""
    if device == "cpu":
        return [Arrangement("f32", plain=True), *(Arrangement("f32", count) for count in (EXACT, 12, 8, 5, PACKED))]
    # cuDNN's LSTM uses TF32 unless told otherwise, which is no match for the engine's true f32.
    wide, narrow = ("f32", "f32") if engine_precision == "f32" else ("tf32", "fp16")
    arrangements = [
        Arrangement(wide, plain=True),
        *(Arrangement(narrow, count, graph=True) for count in (2, 1, PACKED)),
        Arrangement(narrow, 4, graph=True, streams=True),
        Arrangement(wide, 2, graph=True),
        Arrangement(narrow),
        Arrangement(wide),
    ]
    return list(dict.fromkeys(arrangements))


def refinements(device: str) -> tuple[str, ...]:
    """Options to switch on, one after the other, in whichever arrangement is fastest so far."""
    return ("streams", "aligned", "compiled") if device == "cuda" else ("compiled",)


def refine(arrangement: Arrangement, option: str) -> Arrangement:
    return replace(
        arrangement,
        streams=arrangement.streams or option == "streams",
        aligned=arrangement.aligned or option == "aligned",
        compiled=arrangement.compiled or option == "compiled",
    )
