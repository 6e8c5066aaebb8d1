"""The JSON objects that the engine and these tools exchange."""

from dataclasses import dataclass
from typing import Any, Self

CONTEXTS = ("attention", "bilstm", "concat")


@dataclass(frozen=True)
class Config:
    context: str
    mask: bool
    aggregate: bool
    vocabulary_size: int
    embedding_size: int
    hidden_size: int
    heads: int
    cause_slots: int
    context_slots: int
    dropout: float
    frozen_embedding: bool


@dataclass(frozen=True)
class Sample:
    """Clauses as word ids. `conditions` indexes `context`; when empty, the sample has no mask loss."""

    causes: list[list[int]]
    emotion: list[int]
    context: list[list[int]]
    conditions: list[int]
    label: bool
    conditional: bool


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
            value["learning_rate"],
            value["l2"],
            [[Sample(**sample) for sample in batch] for batch in value["batches"]],
        )
