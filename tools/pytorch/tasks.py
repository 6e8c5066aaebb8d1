"""What surrounds a pretrained encoder in each task: its batches, the conditional model's head, and the losses."""

from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from batching import HeadBatch, table_rows
from pointer import Pointing
from reference import Head, Output, loss_of
from schema import HeadConfig, Objective

Tokens = TypeVar("Tokens")


@dataclass
class Clauses:
    head: HeadBatch
    source: Tensor
    """For each row of the table, its sequence; arbitrary for an empty row."""
    real: Tensor


@dataclass
class Part(Generic[Tokens]):
    """A batch, or the piece of one that fits in memory."""

    tokens: Tokens
    targets: Clauses | Pointing | Tensor
    """For the direction task, the labels."""
    objective: Objective
    """Weighted so that the losses of a batch's parts add up to the batch's."""


def make_part(
    tokens: Tokens,
    samples: list[Any],
    whole: list[Any],
    config: HeadConfig | None,
    head: HeadBatch | None,
    objective: Objective,
) -> Part[Tokens]:
    share = len(samples) / len(whole)
    if config is None or head is None:
        return Part(tokens, torch.tensor([int(sample.label) for sample in samples]), Objective(label_weight=share))
    rows = torch.tensor([row for document in table_rows(samples, config) for row in document])
    source = (torch.arange(head.rows) % len(rows)).index_copy_(0, rows, torch.arange(len(rows)))
    real = torch.zeros(head.rows, 1, dtype=torch.bool).index_fill_(0, rows, True)
    supervised, all_supervised = (sum(bool(sample.conditions) for sample in each) for each in (samples, whole))
    mask_share = supervised / all_supervised if all_supervised else 1.0
    weighted = replace(
        objective, label_weight=objective.label_weight * share, mask_weight=objective.mask_weight * mask_share
    )
    return Part(tokens, Clauses(head, source, real), weighted)


class ProjectedHead(Head):
    """The conditional model from each clause's first token on."""

    def __init__(self, config: HeadConfig, width: int) -> None:
        super().__init__(config)
        self.projection = nn.Linear(width, 2 * config.hidden_size)
        self.add_head()

    def judge(self, first_tokens: Tensor, clauses: Clauses) -> Output:
        vectors = self.projection(self.dropout(first_tokens)).to(self.projection.weight.dtype)
        # The head stays out of autocast: it is tiny, and its unscaled attention is too sharp for bf16.
        with torch.autocast(vectors.device.type, enabled=False):
            return self.head(vectors.index_select(0, clauses.source) * clauses.real, clauses.head)


def part_loss(output: Output | Tensor, part: Part[Any]) -> Tensor:
    """For the direction task `output` is the logits, and for a pointer network its own loss."""
    if isinstance(output, Output) and isinstance(part.targets, Clauses):
        return loss_of(output, part.targets.head, part.objective)
    assert isinstance(output, Tensor) and not isinstance(part.targets, Clauses)
    if isinstance(part.targets, Pointing):
        return part.objective.label_weight * output
    return part.objective.label_weight * functional.cross_entropy(output, part.targets)
