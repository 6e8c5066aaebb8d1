"""Ways to lay out a batch's tokens with little or no padding, and self-attention over each.

Tokens form one list. For attention it is cut into rectangular blocks, each of rows of one width. A row holds one
sequence (length buckets) or as many as fit (packed), which a block-diagonal mask keeps apart. Variable-length
FlashAttention needs no blocks, but spends a whole tile on every sequence however short.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from batching import ON_HOST
from bench.arrangements import PACKED, Arrangement
from bench.baselines.layouts import cut, envelope, join, rectangles, round_up

ATTENTION_TILE = 64
MOST_GRAPHS = 6
PADDING = -1

Block = tuple[int, list[list[int]]]
"""A width, and for each row the numbers of its sequences."""


@dataclass
class Unpadded:
    ids: Tensor
    positions: Tensor
    owner: Tensor
    """Each token's sequence, or `PADDING`."""
    first: Tensor
    """Each sequence's first token."""
    starts: Tensor | None
    """Cumulative lengths, for variable-length FlashAttention."""
    longest: int
    blocks: list[tuple[int, int, bool]] = field(metadata=ON_HOST)
    """Each one's rows and width, and whether it needs a mask."""
    segments: Tensor | None = None
    pooled_row: Tensor | None = None
    """For the joint model and the pointer network, the row that each token is summed into."""


def pack(lengths: list[int], width: int) -> list[list[int]]:
    """Longest first, each into the fullest row that has room."""
    rows: list[list[int]] = []
    by_room: list[list[list[int]]] = [[] for _ in range(width)]
    for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        room = next((room for room in range(lengths[number], width) if by_room[room]), width)
        if room == width:
            rows.append([])
        row = rows[-1] if room == width else by_room[room].pop()
        row.append(number)
        by_room[room - lengths[number]].append(row)
    return rows


def size_classes(sizes: list[int]) -> list[int]:
    """Rounds sizes up, as little as possible, to few enough values that each can have a CUDA graph."""
    classes = [bucket[0] for bucket in rectangles(sorted(sizes, reverse=True), MOST_GRAPHS)]
    return [min(size_class for size_class in classes if size_class >= size) for size in sizes]


def plan_blocks(arrangement: Arrangement, batches: list[list[int]], on_gpu: bool) -> list[list[Block]]:
    """From each batch's lengths."""
    rounded = size_classes if arrangement.graph else list
    if arrangement.varlen:
        totals = rounded([round_up(sum(lengths)) for lengths in batches])
        return [[(total, [list(range(len(each)))])] for each, total in zip(batches, totals, strict=True)]
    if arrangement.buckets == PACKED:
        width = round_up(max(map(max, batches)), ATTENTION_TILE if on_gpu else 1)
        packed = [pack(lengths, width) for lengths in batches]
        counts = rounded([len(rows) for rows in packed])
        return [[(width, rows + [[]] * (count - len(rows)))] for rows, count in zip(packed, counts, strict=True)]

    def in_buckets(lengths: list[int]) -> list[Block]:
        room = envelope(batches) if arrangement.graph else sorted(lengths, reverse=True)
        rows = iter([[number] for number in sorted(range(len(lengths)), key=lambda number: -lengths[number])])
        buckets = rectangles(room, arrangement.buckets)
        return [(bucket[0], [next(rows, []) for _ in bucket]) for bucket in buckets]

    return [in_buckets(lengths) for lengths in batches]


def lay_out(arrangement: Arrangement, batches: list[list[list[int]]], on_gpu: bool) -> list[Unpadded]:
    """With a graph, batches of the same size class get tensors of the same shapes."""
    lengths = [[len(sequence) for sequence in sequences] for sequences in batches]
    plans = plan_blocks(arrangement, lengths, on_gpu)
    longest = max(map(max, lengths))
    # FlashAttention writes only to tokens of some sequence, so the padding is cut into sequences too.
    bounds = [
        [*accumulate(each, initial=0), *range(sum(each) + longest, plan[0][0], longest), plan[0][0]]
        for each, plan in zip(lengths, plans, strict=True)
    ]

    def fill(sequences: list[list[int]], plan: list[Block], starts: list[int]) -> Unpadded:
        tokens: list[tuple[int, int, int]] = []
        first = [0] * max(map(len, batches if arrangement.graph else [sequences]))
        for width, rows in plan:
            for row in rows:
                end = len(tokens) + width
                for number in row:
                    first[number] = len(tokens)
                    tokens += [(token, position, number) for position, token in enumerate(sequences[number])]
                tokens += [(0, 0, PADDING)] * (end - len(tokens))
        ids, positions, owner = torch.tensor(tokens).T.contiguous()
        blocks = [
            (len(rows), width, arrangement.graph or any(len(sequences[row[0]]) < width for row in rows))
            for width, rows in plan
        ]
        starts = starts + starts[-1:] * (max(map(len, bounds)) - len(starts)) * arrangement.graph
        cumulative = torch.tensor(starts, dtype=torch.int32) if arrangement.varlen else None
        return Unpadded(ids, positions, owner, torch.tensor(first), cumulative, longest, blocks)

    return [fill(*each) for each in zip(batches, plans, bounds, strict=True)]


def unpadded_blocks(blocks: list[Tensor]) -> Unpadded:
    """From tables of ids, each with a row for each of some equally long sequences."""
    positions = torch.cat([torch.arange(block.shape[1], device=block.device).repeat(len(block)) for block in blocks])
    starts, shapes = positions == 0, [(len(block), block.shape[1], False) for block in blocks]
    first = starts.nonzero_static(size=sum(map(len, blocks)))[:, 0]
    ids, longest = torch.cat([block.flatten() for block in blocks]), max(width for _, width, _ in shapes)
    return Unpadded(ids, positions, starts.cumsum(0) - 1, first, None, longest, shapes)


def flash_attention(query: Tensor, key: Tensor, value: Tensor, starts: Tensor, longest: int, dropout: float) -> Tensor:
    """The kernel behind `varlen_attn`, which itself offers no dropout. Operands are [token, head, head size]."""
    causal, debug_mask = False, False
    operands = (query, key, value, starts, starts, longest, longest, dropout, causal, debug_mask)
    attended: Tensor = torch.ops.aten._flash_attention_forward(*operands)[0]
    return attended


def attention(tokens: Unpadded, heads: int, dtype: torch.dtype, cudnn: bool) -> Callable[[Tensor, float], Tensor]:
    """Makes the masks once, for a function of each layer's queries, keys and values, side by side, and dropout rate."""
    on_gpu = tokens.ids.is_cuda
    # On the CPU, which only rehearses it, that layout is one masked row.
    if (starts := tokens.starts) is not None and on_gpu:

        def attend_flash(qkv: Tensor, dropout: float) -> Tensor:
            query, key, value = qkv.view(len(qkv), 3, heads, -1).unbind(1)
            return flash_attention(query, key, value, starts, tokens.longest, dropout).flatten(1)

        return attend_flash

    def mask_of(owner: Tensor) -> Tensor:
        apart = owner[:, None, :, None] != owner[:, None, None, :]
        return torch.zeros_like(apart, dtype=dtype).masked_fill_(apart, -1e4)

    sizes = [rows * width for rows, width, _ in tokens.blocks]
    masks = [
        mask_of(owner.view(rows, width)) if masked else None
        for owner, (rows, width, masked) in zip(cut(tokens.owner, sizes), tokens.blocks, strict=True)
    ]
    on_gpu_backend = SDPBackend.CUDNN_ATTENTION if cudnn else SDPBackend.EFFICIENT_ATTENTION
    backends = [on_gpu_backend] if on_gpu else [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]

    def attend(qkv: Tensor, dropout: float) -> Tensor:
        outputs = []
        with sdpa_kernel(backends):
            for block, (rows, width, _), mask in zip(cut(qkv, sizes), tokens.blocks, masks, strict=True):
                query, key, value = (each.transpose(1, 2) for each in block.view(rows, width, 3, heads, -1).unbind(2))
                attended = functional.scaled_dot_product_attention(query, key, value, mask, dropout)
                outputs.append(attended.transpose(1, 2).reshape(rows * width, -1))
        return join(outputs)

    return attend
