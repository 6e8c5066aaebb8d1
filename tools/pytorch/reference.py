"""The twelve word-embedding variants of the conditional-causality model, in plain PyTorch.

Nothing here derives from the engine, which is tested against it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from batching import Batch, HeadBatch
from schema import CONTEXTS, Config, HeadConfig, Objective

MASK_LOSS_DIVISOR = 75


@dataclass
class Output:
    """Log-probabilities are [sample, class], and class 1 is causal."""

    final: Tensor
    with_context: Tensor
    without_context: Tensor | None
    mask_logits: Tensor | None

    def probabilities(self) -> dict[str, Tensor]:
        """Under the names that fixtures and predictions use."""
        found = {"probability": self.final[:, 1].exp()}
        if self.without_context is not None:
            found["probability_without_context"] = self.without_context[:, 1].exp()
        if self.mask_logits is not None:
            found["clause_probabilities"] = self.mask_logits.sigmoid()
        return found


class Head(nn.Module):
    """What follows the clause encoder. A subclass adds its encoder's tensors, then calls `add_head`."""

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        if config.context not in CONTEXTS:
            raise ValueError(f"unknown context {config.context!r}")
        self.config = config
        self.dropout = nn.Dropout(config.dropout)

    def add_head(self) -> None:
        config = self.config
        size = 2 * config.hidden_size
        pair_size = (config.cause_slots + 1) * size
        if config.mask:
            self.mask = nn.Linear(size, 1)
        if config.context == "bilstm":
            self.context_lstm = nn.LSTM(size, config.hidden_size, bidirectional=True)
        self.with_context = nn.Linear(pair_size + (config.context_slots * size if config.context == "concat" else 0), 2)
        if config.aggregate:
            self.without_context = nn.Linear(pair_size, 2)

    def head(self, table: Tensor, batch: HeadBatch) -> Output:
        pair, context = table.split([batch.pair_real.numel(), len(batch.context_cell)])
        mask_logits = None
        if self.config.mask:
            mask_logits = self.mask(context).squeeze(1)
            context = mask_logits.sigmoid().unsqueeze(1) * context

        samples = len(batch.label)
        if batch.documents is not None:
            clauses = torch.cat([pair, context]).index_select(0, batch.documents.items)
            states = batch.documents.run(self.context_lstm, clauses)
            encoded = states.index_select(0, batch.pair_position).to(pair.dtype) * batch.pair_real.view(-1, 1)
        else:
            # Rows that only pad the table are zero, so adding them to a cell is harmless.
            padded = context.new_zeros(batch.context_real.numel(), context.shape[1])
            padded = padded.index_add_(0, batch.context_cell, context)
            if self.config.context == "concat":
                encoded = torch.cat([pair.view(samples, -1), padded.view(samples, -1)], dim=1)
            else:
                encoded = self.attend(pair, padded, batch)

        with_context = self.with_context(encoded.reshape(samples, -1)).log_softmax(1)
        if not self.config.aggregate:
            return Output(with_context, with_context, None, mask_logits)
        without_context = self.without_context(pair.view(samples, -1)).log_softmax(1)
        # The weight of the context-free prediction is its own probability of class 1; the rest is that of class 0.
        final = torch.logaddexp(without_context[:, 1:] + without_context, without_context[:, :1] + with_context)
        return Output(final, with_context, without_context, mask_logits)

    def attend(self, pair: Tensor, context: Tensor, batch: HeadBatch) -> Tensor:
        samples, slots = batch.pair_real.shape
        heads = self.config.heads
        queries = pair.view(samples, slots, heads, -1).transpose(1, 2)
        keys = context.view(samples, batch.context_real.shape[1], heads, -1).transpose(1, 2)
        scores = queries @ keys.transpose(2, 3)
        # A finite fill, so that a sample without context averages its zero padding instead of giving NaN.
        scores = scores.masked_fill(~batch.context_real[:, None, None, :], torch.finfo(scores.dtype).min)
        attended = queries + scores.softmax(3) @ keys
        return attended.transpose(1, 2) * batch.pair_real[:, :, None, None]


class Model(Head):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocabulary_size, config.embedding_size)
        self.embedding.weight.requires_grad_(not config.frozen_embedding)
        self.word_lstm = nn.LSTM(config.embedding_size, config.hidden_size, bidirectional=True)
        self.word_attention = nn.Linear(2 * config.hidden_size, 1, bias=False)
        self.add_head()

    def forward(self, batch: Batch) -> Output:
        return self.head(self.encode(batch), batch)

    def encode(self, batch: Batch) -> Tensor:
        """The table of clause vectors, from words in a `PaddedLayout`."""
        by_clause = (batch.clause_count, -1)
        words = self.dropout(self.embedding(batch.words.items))
        states = batch.words.run(self.word_lstm, words).unflatten(0, by_clause)
        scores = self.word_attention(states).squeeze(2).masked_fill(~batch.word_real.view(by_clause), -torch.inf)
        clauses = torch.bmm(scores.softmax(1).unsqueeze(1), states).squeeze(1)
        table: Tensor = clauses.new_zeros(batch.rows, clauses.shape[1])
        return table.index_copy(0, batch.word_row.view(by_clause)[:, 0], clauses)


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def loss_of(output: Output, batch: HeadBatch, objective: Objective) -> Tensor:
    """The loss without its L2 term."""
    labels = functional.nll_loss(output.final, batch.label)
    if objective.without_context_loss and output.without_context is not None:
        labels = labels + functional.nll_loss(output.without_context, batch.label_without_context)
    if objective.with_context_loss:
        labels = labels + functional.nll_loss(output.with_context, batch.label)
    loss = objective.label_weight * labels
    if output.mask_logits is not None:
        mask = functional.binary_cross_entropy_with_logits(
            output.mask_logits, batch.is_condition, weight=batch.condition_weight, reduction="sum"
        )
        loss = loss + objective.mask_weight / MASK_LOSS_DIVISOR * mask
    return loss
