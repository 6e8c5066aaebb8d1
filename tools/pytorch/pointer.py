"""The pointer network of the spans and the pairs task, from the encoder's states on.

Nothing here derives from the engine, which is tested against it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from schema import PointerShape, Window


@dataclass
class Pointing:
    """Some windows' labels, each padded to the most units and the most anchors."""

    token_rows: Tensor
    """For each token, its unit among all windows' units, or else a spare row after them."""
    real: Tensor
    """[window, unit]"""
    truths: Tensor
    """[window, unit, tag]"""
    tag_weights: Tensor
    """The same, with zero for a tag that is not counted."""
    anchors: Tensor
    """[window, slot]"""
    filled: Tensor
    targets: Tensor
    """[window, slot, head, unit]"""


def pointing(windows: list[Window], shape: PointerShape, first_tokens: list[int], tokens: int) -> Pointing:
    """`first_tokens` says where each window starts among `tokens` rows of states."""
    count, units, tags = len(windows), max(len(window.units) for window in windows), len(shape.tag_weights)
    slots = min(max(1, *(len(window.anchors) for window in windows)), shape.slots)
    rows, bits = torch.full((tokens,), count * units), torch.zeros(count, units, 2, dtype=torch.long)
    anchors, targets = torch.full((count, slots), -1), torch.zeros(count, slots, shape.heads, units)
    for number, (window, first) in enumerate(zip(windows, first_tokens, strict=False)):
        for unit, (start, length) in enumerate(window.units):
            rows[first + start : first + start + length] = number * units + unit
        bits[number, : len(window.labels)] = torch.tensor(window.labels).view(-1, 2)
        for slot, (anchor, own) in enumerate(window.anchors[:slots]):
            anchors[number, slot] = anchor
            for head, unit in own:
                targets[number, slot, head, unit] = 1
    truths, counted = ((bits[..., column, None] >> torch.arange(tags) & 1).float() for column in range(2))
    real = torch.arange(units) < torch.tensor([len(window.units) for window in windows])[:, None]
    weights = counted * torch.tensor(shape.tag_weights)
    return Pointing(rows, real, truths, weights, anchors.clamp_min(0), anchors >= 0, targets)


class PointerHead(nn.Module):
    def __init__(self, shape: PointerShape, width: int) -> None:
        super().__init__()
        self.shape, side = shape, shape.heads * (shape.key + 2 * shape.farthest + 1)
        self.tags = nn.Linear(width, len(shape.tag_weights))
        self.pointers = nn.ModuleDict({"query": nn.Linear(width, side), "key": nn.Linear(width, side)})

    def pooled(self, states: Tensor, batch: Pointing) -> Tensor:
        """Each unit's mean, as [window, unit, width]."""
        states, rows = states.to(self.tags.weight.dtype), batch.token_rows
        sums = states.new_zeros(batch.real.numel() + 1, states.shape[1]).index_add(0, rows, states)
        counts = states.new_zeros(len(sums)).index_add(0, rows, states.new_ones(len(rows)))
        return (sums / counts.clamp_min(1)[:, None])[:-1].unflatten(0, batch.real.shape)

    def scores(self, units: Tensor, anchors: Tensor) -> Tensor:
        """[window, slot, head, unit]"""
        shape = self.shape
        asking = units.gather(1, anchors[..., None].expand(-1, -1, units.shape[2]))
        query = self.pointers["query"](asking).unflatten(2, (shape.heads, -1))
        key = self.pointers["key"](units).unflatten(2, (shape.heads, -1))
        offset = torch.arange(units.shape[1], device=units.device) - anchors[..., None]
        # Distances are exact up to 4, and go by powers of two beyond.
        far = offset.abs()
        steps = (far.clamp_max(5) + (far > 8) + (far > 16)).clamp_max(shape.farthest)
        distance = (shape.farthest + offset.sign() * steps)[..., None] == torch.arange(
            2 * shape.farthest + 1, device=units.device
        )
        distance = distance.to(query.dtype)
        scores: Tensor = (
            torch.einsum("wshk,wuhk->wshu", query[..., : shape.key], key[..., : shape.key]) / math.sqrt(shape.key)
            + key[..., 0].transpose(1, 2)[:, None]
            + torch.einsum("wshd,wsud->wshu", query[..., shape.key :], distance)
            + torch.einsum("wuhd,wsud->wshu", key[..., shape.key :], distance)
        )
        return scores

    def loss(self, states: Tensor, batch: Pointing) -> Tensor:
        """The mean over the windows. `states` has a row for each token."""
        with torch.autocast(states.device.type, enabled=False):
            units = self.pooled(states, batch)
            tags, scores = self.tags(units), self.scores(units, batch.anchors)
            truths, weights, targets = (
                each.to(tags.dtype) for each in (batch.truths, batch.tag_weights, batch.targets)
            )
            total = functional.binary_cross_entropy_with_logits(tags, truths, weights, reduction="sum")
            real = batch.real[:, None, None, :]
            if self.shape.one_target:
                each = -targets * scores.masked_fill(~real, -1e9).log_softmax(-1)
            else:
                each = functional.binary_cross_entropy_with_logits(scores, targets, reduction="none") * real
            return (total + (each * batch.filled[..., None, None]).sum()) / len(units)
