"""Builds one arrangement's training step."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from arrangements import PACKED, Arrangement
from batching import Arrange, Batch, Layout, Positions, make_batch, make_head_batch, map_tensors
from layouts import Bucket, Execution, TunedModel, arrange_in_buckets, envelope, rectangles, round_up, side_stream
from reference import Model, loss_of, trainable
from schema import Workload

# fp16 gradients underflow without a loss scale. A fixed one spares PyTorch a GradScaler's checks.
FP16_LOSS_SCALE = 4096.0
BUFFER_ALIGNMENT = 256
WARM_UP_STEPS = 3
CAPTURE_STREAM = -1


def arranger(arrangement: Arrangement, lengths_by_batch: list[list[int]]) -> Arrange:
    execution = Execution(arrangement.precision == "fp16", arrangement.aligned, arrangement.streams)

    def plan(lengths: list[int]) -> list[Bucket]:
        if arrangement.buckets == PACKED:
            return [tuple(lengths)]
        buckets = rectangles(lengths, arrangement.buckets)
        # Only ever the first buckets grow, so shorter sequences move up into room that is long enough.
        return [room[:1] * round_up(len(room)) for room in buckets] if arrangement.aligned else buckets

    if arrangement.graph:
        return partial(arrange_in_buckets, buckets=plan(envelope(lengths_by_batch)), execution=execution, static=True)

    def arrange(sequences: list[list[int]]) -> tuple[Layout, Positions]:
        buckets = plan(sorted(map(len, sequences), reverse=True))
        return arrange_in_buckets(sequences, buckets, execution, static=False)

    return arrange


def prepare(arrangement: Arrangement, workload: Workload) -> list[Batch]:
    config, batches = workload.config, workload.batches
    if arrangement.plain:
        return [make_batch(samples, config) for samples in batches]
    clauses = [[len(c) for s in samples for c in (*s.causes, s.emotion, *s.context)] for samples in batches]
    documents = [[len(s.causes) + 1 + len(s.context) for s in samples] for samples in batches]
    contexts = [[len(s.context) for s in samples] for samples in batches]
    arrangers = arranger(arrangement, clauses), arranger(arrangement, documents)
    rows, width = (max(map(sum, contexts)), max(map(max, contexts))) if arrangement.graph else (0, 0)
    return [
        make_batch(each, config, make_head_batch(each, config, arrangers[1], rows, width), arrangers[0])
        for each in batches
    ]


class Staged:
    """A batch in one host buffer (pinned, for a GPU), so that uploading it is one copy."""

    def __init__(self, batch: Batch, pinned: bool) -> None:
        tensors: list[Tensor] = []

        def note(tensor: Tensor) -> Tensor:
            tensors.append(tensor)
            return tensor

        self.batch = map_tensors(batch, note)
        sizes = (-(-tensor.nbytes // BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT for tensor in tensors)
        self.offsets = list(accumulate(sizes, initial=0))
        self.shapes = [tensor.shape for tensor in tensors]
        self.buffer = torch.zeros(self.offsets[-1], dtype=torch.uint8, pin_memory=pinned)
        originals = iter(tensors)
        map_tensors(self.view(self.buffer), lambda place: place.copy_(next(originals)))

    def view(self, buffer: Tensor) -> Batch:
        offsets = iter(self.offsets)
        return map_tensors(
            self.batch, lambda like: buffer.narrow(0, next(offsets), like.nbytes).view(like.dtype).view(like.shape)
        )


class Trainer:
    def __init__(self, arrangement: Arrangement, workload: Workload, weights: dict[str, Tensor], device: str) -> None:
        self.arrangement, self.weights, self.device = arrangement, weights, torch.device(device)
        self.on_gpu = device == "cuda"
        self.model = (Model if arrangement.plain else TunedModel)(workload.config).to(self.device)
        self.batches = prepare(arrangement, workload)
        self.staged = [] if arrangement.plain else [Staged(batch, self.on_gpu) for batch in self.batches]

        # Scaling the loss, the decay and epsilon alike leaves Adam's update unchanged, with no pass to unscale.
        self.scale = FP16_LOSS_SCALE if arrangement.precision == "fp16" else 1.0
        self.optimizer = torch.optim.Adam(
            trainable(self.model).values(),
            lr=workload.learning_rate,
            eps=1e-8 * self.scale,
            weight_decay=2 * workload.l2 * self.scale,
            fused=None if arrangement.plain else True,
            capturable=arrangement.graph and self.on_gpu,
        )

        def loss(batch: Batch) -> Tensor:
            return loss_of(self.model(batch), batch, workload.objective)

        self.loss = torch.compile(loss, dynamic=not arrangement.graph) if arrangement.compiled else loss
        self.loss_gradient = torch.tensor(self.scale, device=self.device)

    def train_on(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(batch)
        loss.backward(self.loss_gradient)
        self.optimizer.step()
        return loss.detach()

    def gradients(self) -> dict[str, Tensor]:
        """The last step's, without the L2 term."""
        tensors = trainable(self.model).items()
        return {name: tensor.grad.cpu() / self.scale for name, tensor in tensors if tensor.grad is not None}

    def start(self, dropout: float) -> Callable[[int], Tensor]:
        """Resets the weights. Returns a function that uploads batch i, trains on it and gives its loss."""
        self.model.dropout.p = dropout
        step = self.static_step() if self.arrangement.graph else self.eager_step
        self.model.load_state_dict(self.weights)
        return step

    def eager_step(self, index: int) -> Tensor:
        if self.arrangement.plain or not self.on_gpu:
            return self.train_on(map_tensors(self.batches[index], lambda tensor: tensor.to(self.device)))
        staged = self.staged[index]
        return self.train_on(staged.view(staged.buffer.to(self.device, non_blocking=True)))

    def static_step(self) -> Callable[[int], Tensor]:
        # Built on the last batch and checked on the first, so that anything wrongly baked into the graph shows.
        template = self.staged[-1]
        if any(staged.shapes != template.shapes for staged in self.staged):
            raise ValueError("one graph needs batches of the same size")
        buffer = template.buffer.to(self.device, copy=True)
        train = partial(self.train_on, template.view(buffer))
        replay = capture(train) if self.on_gpu else train

        def step(index: int) -> Tensor:
            buffer.copy_(self.staged[index].buffer, non_blocking=True)
            return replay()

        return step


def capture(train: Callable[[], Tensor]) -> Callable[[], Tensor]:
    stream = side_stream(CAPTURE_STREAM)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_STEPS):
            train()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        loss = train()

    # The graph does not keep its inputs alive, but `train` does.
    def replay(_inputs: object = train) -> Tensor:
        graph.replay()
        return loss

    return replay
