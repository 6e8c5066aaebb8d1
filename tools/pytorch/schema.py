"""The JSON objects that the engine and these tools exchange."""

import math
from dataclasses import dataclass
from typing import Any, Self

CONTEXTS = ("attention", "bilstm", "concat")


@dataclass(frozen=True)
class HeadConfig:
    """What the conditional model's variants have whatever their encoder."""

    context: str
    mask: bool
    aggregate: bool
    hidden_size: int
    heads: int
    cause_slots: int
    context_slots: int
    dropout: float

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        """Leaves out the engine's own description of a pretrained encoder."""
        return cls(**{key: item for key, item in value.items() if key not in ("encoder", "freeze", "window")})


@dataclass(frozen=True)
class Config(HeadConfig):
    vocabulary_size: int
    embedding_size: int
    frozen_embedding: bool


@dataclass(frozen=True)
class Sample:
    """Clauses as word or token ids. `conditions` indexes `context`; when empty, the sample has no mask loss."""

    causes: list[list[int]]
    emotion: list[int]
    context: list[list[int]]
    conditions: list[int]
    label: bool
    conditional: bool

    @property
    def sequences(self) -> list[list[int]]:
        return [*self.causes, self.emotion, *self.context]


@dataclass(frozen=True)
class WholeSample(Sample):
    """A sample that the joint model reads as one sequence."""

    whole: list[int]
    starts: list[int]
    """Where in it each of `sequences` starts."""

    @property
    def spans(self) -> list[slice]:
        return [slice(start, start + len(clause)) for start, clause in zip(self.starts, self.sequences, strict=True)]

    @property
    def segments(self) -> list[int]:
        emotion = self.spans[len(self.causes)]
        return [int(emotion.start <= at < emotion.stop) for at in range(len(self.whole))]


@dataclass(frozen=True)
class Relation:
    """A sample of the direction task."""

    ids: list[int]
    label: bool

    @property
    def sequences(self) -> list[list[int]]:
        return [self.ids]


@dataclass(frozen=True)
class Window:
    """A sample of the spans or the pairs task."""

    ids: list[int]
    units: list[list[int]]
    """Each word's or clause's first token, and its number of tokens."""
    labels: list[list[int]]
    """For each unit, a bit for each tag that is true, and one for each that counts."""
    anchors: list[Any]
    """Each anchor's unit, with the head and the unit of each of its targets."""

    @property
    def sequences(self) -> list[list[int]]:
        return [self.ids]


@dataclass(frozen=True)
class PointerShape:
    tag_weights: list[float]
    heads: int
    slots: int
    one_target: bool
    key: int = 49
    farthest: int = 7


@dataclass(frozen=True)
class Objective:
    label_weight: float = 0.1
    mask_weight: float = 10.0
    without_context_loss: bool = True
    with_context_loss: bool = False


@dataclass(frozen=True)
class Workload:
    """A model, how it is trained and on what. `l2` weighs the squared norm of the trainable tensors in the loss."""

    config: Config
    objective: Objective
    learning_rate: float
    l2: float
    batches: list[list[Sample]]

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        return cls(
            Config(**value["config"]),
            Objective(**value["objective"]),
            value["optimizer"]["learning_rate"],
            value["optimizer"]["weight_decay"],
            [[Sample(**sample) for sample in batch] for batch in value["batches"]],
        )


@dataclass(frozen=True)
class Optimizer:
    kind: str
    """`lamb` or `adamw`."""
    learning_rate: float
    weight_decay: float
    steps: int

    def rate(self, step: int) -> float:
        """Steps count from 1."""
        warm_up = math.ceil(self.steps / 10)
        if step <= warm_up:
            return self.learning_rate * step / warm_up
        return self.learning_rate * (self.steps - step + 1) / (self.steps - warm_up + 1)


@dataclass(frozen=True)
class FineTuning:
    """A model with a pretrained encoder, how it is trained and on what."""

    encoder: dict[str, Any]
    """The checkpoint's config.json."""
    config: HeadConfig | None
    """Only the conditional task has one."""
    objective: Objective
    optimizer: Optimizer
    batches: list[list[Any]]
    """Of `Sample`, `Relation` or `Window`."""
    pointers: PointerShape | None = None

    @property
    def joint(self) -> HeadConfig | None:
        return self.config if self.config and self.config.context == "joint" else None

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        if pointers := value["config"].get("pointers"):
            windows = [
                [Window(each["ids"], each["units"], each["labels"], each["anchors"]) for each in batch]
                for batch in value["batches"]
            ]
            optimizer = Optimizer(**value["optimizer"])
            return cls(value["encoder"], None, Objective(), optimizer, windows, PointerShape(**pointers))
        conditional = value["task"] == "conditional"
        kind = (WholeSample if value["config"]["context"] == "joint" else Sample) if conditional else Relation
        return cls(
            value["encoder"],
            HeadConfig.from_json(value["config"]) if conditional else None,
            Objective(**value["objective"]) if conditional else Objective(),
            Optimizer(**value["optimizer"]),
            [[kind(**sample) for sample in batch] for batch in value["batches"]],
        )
