"""Turns samples into tensors, on the host.

A batch's clause vectors live in one table: every sample's cause slots and emotion (empty slots stay zero), then all
the context clauses in order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from schema import HeadConfig, Sample

T = TypeVar("T")
Positions = list[list[int]]
ON_HOST = {"on_host": True}


@dataclass
class Layout(ABC):
    """An order, with or without padding, in which the items of many sequences are fed to a BiLSTM."""

    items: Tensor
    """The item at each position; arbitrary at padding."""

    @abstractmethod
    def run(self, lstm: nn.LSTM, inputs: Tensor) -> Tensor:
        """Maps one input row for each position to one output row."""


Arrange = Callable[[list[list[int]]], tuple[Layout, Positions]]
"""Lays sequences out, and says where each of their items went."""


@dataclass
class PaddedLayout(Layout):
    """The textbook way: pad to the longest sequence, pack for the LSTM, pad again."""

    lengths: Tensor = field(metadata=ON_HOST)

    def run(self, lstm: nn.LSTM, inputs: Tensor) -> Tensor:
        padded = inputs.unflatten(0, (len(self.lengths), -1))
        outputs, _ = lstm(pack_padded_sequence(padded, self.lengths, batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(outputs, batch_first=True)[0].flatten(0, 1)


def arrange_padded(sequences: list[list[int]]) -> tuple[Layout, Positions]:
    lengths = [len(sequence) for sequence in sequences]
    longest = max(lengths)
    items = [item for sequence in sequences for item in sequence + [0] * (longest - len(sequence))]
    positions = [list(range(i * longest, i * longest + length)) for i, length in enumerate(lengths)]
    return PaddedLayout(torch.tensor(items), torch.tensor(lengths)), positions


@dataclass
class HeadBatch:
    pair_real: Tensor
    """[sample, slot]"""
    context_real: Tensor
    """[sample, longest context]"""
    context_cell: Tensor
    """For each context clause, its place in the flattened `context_real`."""
    documents: Layout | None
    """For the `bilstm` context: each sample as a sequence of table rows."""
    pair_position: Tensor
    """For each slot, its position in `documents`."""
    is_condition: Tensor
    condition_weight: Tensor
    """For each context clause, its share in the mean over the samples that have conditions."""
    label: Tensor
    label_without_context: Tensor

    @property
    def rows(self) -> int:
        rows: int = self.pair_real.numel() + len(self.context_cell)
        return rows


@dataclass
class Batch(HeadBatch):
    words: Layout
    clause_count: int
    word_real: Tensor
    word_row: Tensor
    """For each position of `words`, its clause's row in the table."""


def table_rows(samples: list[Sample], config: HeadConfig) -> list[list[int]]:
    """For each sample, the rows of its causes, emotion and context."""
    slots = config.cause_slots + 1
    starts = accumulate((len(sample.context) for sample in samples), initial=len(samples) * slots)
    return [
        [i * slots + slot for slot in (*range(len(sample.causes)), slots - 1)]
        + list(range(start, start + len(sample.context)))
        for i, (sample, start) in enumerate(zip(samples, starts, strict=False))
    ]


def make_head_batch(
    samples: list[Sample],
    config: HeadConfig,
    arrange_documents: Arrange = arrange_padded,
    context_rows: int = 0,
    context_width: int = 0,
    *,
    dtype: torch.dtype = torch.float32,
) -> HeadBatch:
    """`context_rows` and `context_width` pad the context, so that different batches can have the same shapes."""
    slots = config.cause_slots + 1
    counts = [len(sample.context) for sample in samples]
    context_rows = max(context_rows, sum(counts))
    width = config.context_slots if config.context == "concat" else max(context_width, *counts, 1)
    if max(counts) > width or any(len(sample.causes) >= slots for sample in samples):
        raise ValueError("a sample has more causes or context clauses than the model has slots")

    rows = table_rows(samples, config)
    pair_rows = [document[: len(sample.causes) + 1] for document, sample in zip(rows, samples, strict=True)]
    real_slots = torch.tensor([row for pair in pair_rows for row in pair])
    documents, pair_position = None, torch.zeros(len(samples) * slots, dtype=torch.long)
    if config.context == "bilstm":
        documents, positions = arrange_documents(rows)
        pair_position[real_slots] = torch.tensor(
            [position for pair, where in zip(pair_rows, positions, strict=True) for position in where[: len(pair)]]
        )

    def per_context_clause(value: Callable[[int, int], float], kind: torch.dtype) -> Tensor:
        values = [value(i, j) for i, count in enumerate(counts) for j in range(count)]
        return torch.tensor(values + [0] * (context_rows - len(values)), dtype=kind)

    supervised = sum(bool(sample.conditions) for sample in samples)
    return HeadBatch(
        pair_real=torch.zeros(len(samples) * slots, dtype=torch.bool).index_fill_(0, real_slots, True).view(-1, slots),
        context_real=torch.arange(width) < torch.tensor(counts)[:, None],
        context_cell=per_context_clause(lambda i, j: i * width + j, torch.long),
        documents=documents,
        pair_position=pair_position,
        is_condition=per_context_clause(lambda i, j: j in samples[i].conditions, dtype),
        condition_weight=per_context_clause(lambda i, _: 1 / supervised if samples[i].conditions else 0, dtype),
        label=torch.tensor([int(sample.label) for sample in samples]),
        label_without_context=torch.tensor([int(not sample.conditional) for sample in samples]),
    )


def make_batch(
    samples: list[Sample], config: HeadConfig, head: HeadBatch | None = None, arrange_words: Arrange = arrange_padded
) -> Batch:
    head = head or make_head_batch(samples, config)
    clause_row = [row for document in table_rows(samples, config) for row in document]
    clauses = [clause for sample in samples for clause in sample.sequences]
    words, word_positions = arrange_words(clauses)
    real_words = torch.tensor([position for clause in word_positions for position in clause])
    # Padding has no weight in any row; spreading it keeps a GPU's atomic additions from queueing on one.
    word_row = torch.arange(len(words.items)) % head.pair_real.numel()
    word_row[real_words] = torch.tensor([row for row, clause in zip(clause_row, clauses, strict=True) for _ in clause])
    word_real = torch.zeros(len(words.items), dtype=torch.bool).index_fill_(0, real_words, True)
    return Batch(**vars(head), words=words, clause_count=len(clauses), word_real=word_real, word_row=word_row)


def map_tensors(value: T, change: Callable[[Tensor], Tensor]) -> T:
    """Copies a batch, applying `change` to every tensor that belongs on the device, in a fixed order."""

    def visit(item: Any) -> Any:
        if isinstance(item, Tensor):
            return change(item)
        if isinstance(item, list):
            return [visit(each) for each in item]
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{f.name: visit(getattr(item, f.name)) for f in fields(item) if not f.metadata})
        return item

    copy: T = visit(value)
    return copy
