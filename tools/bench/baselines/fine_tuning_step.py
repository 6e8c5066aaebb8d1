"""Builds one arrangement's training step for a model with a pretrained encoder."""

import math
import re
from abc import abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bench.arrangements import Arrangement
from bench.baselines.packing import lay_out
from bench.baselines.training_step import Trainer, head_batches
from bench.baselines.tuned_optimizer import TunedOptimizer
from bench.baselines.unpadded import Names, UnpaddedModel, pool_clauses
from optimizers import PlainOptimizer
from pointer import pointing
from schema import FineTuning, Objective
from tasks import Part, make_part, part_loss

# Of the free memory, what saved activations may take. The rest is for gradients, temporaries and fragmentation.
ACTIVATION_SHARE = {"cuda": 0.7, "cpu": 0.4}

Piece = tuple[list[Any], list[Any]]
"""Some samples, and the batch that they belong to."""


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info()[0])
    return int(re.findall(r"MemAvailable:\s+(\d+) kB", Path("/proc/meminfo").read_text())[0]) * 1024


class FineTuner(Trainer[list[Part[Any]]]):
    """A batch that does not fit in memory is split into the fewest equal parts that do, and accumulated."""

    parameters: dict[Names, nn.Parameter]
    optimizer: PlainOptimizer | TunedOptimizer

    def __init__(self, arrangement: Arrangement, workload: FineTuning, weights: dict[str, Tensor], device: str) -> None:
        super().__init__(arrangement, weights, device)
        self.workload, self.steps, self.clip = workload, 0, True

    @abstractmethod
    def parts(self, pieces: list[Piece]) -> list[Part[Any]]: ...

    @abstractmethod
    def loss(self, part: Part[Any]) -> Tensor: ...

    def saved_bytes(self, part: Part[Any]) -> int:
        storages = {}

        def note(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self.loss(self.upload([part])[0])
        return sum(storages.values())

    def lay_out_batches(self) -> None:
        """A graph takes whole batches. Otherwise `fit` splits them, by the memory that a token needs."""
        if self.arrangement.graph:
            self.stage([[part] for part in self.parts([(batch, batch) for batch in self.workload.batches])])
            return
        # Weights are saved too, and drop out of the difference.
        sample = self.workload.batches[0][:1]
        small, large = self.parts([(sample * count, sample * count) for count in (2, 4)])
        extra_tokens = large.tokens.ids.numel() - small.tokens.ids.numel()
        self.token_bytes = (self.saved_bytes(large) - self.saved_bytes(small)) / max(extra_tokens, 1)

    def fit(self, most_bytes: float, only_first: bool) -> None:
        if self.arrangement.graph:
            return
        budget = ACTIVATION_SHARE[self.device.type] * min(most_bytes, free_bytes(self.device))

        def fitted(batch: list[Any]) -> list[Part[Any]]:
            for count in range(1, len(batch) + 1):
                cuts = [len(batch) * part // count for part in range(count + 1)]
                parts = self.parts([(batch[cuts[part] : cuts[part + 1]], batch) for part in range(count)])
                if all(part.tokens.ids.numel() * self.token_bytes <= budget for part in parts):
                    break
            return parts

        self.stage([fitted(batch) for batch in self.workload.batches[: 1 if only_first else None]])

    def uncancelled_norms(self) -> dict[str, float]:
        """The norm that each gradient of the first batch would have if its samples' gradients were unrelated."""
        batch = self.workload.batches[0]
        self.reset()
        self.train_on(self.upload(self.parts([(batch[:1], batch[:1])])))
        return {name: tensor.norm().item() / math.sqrt(len(batch)) for name, tensor in self.gradients().items()}

    def describe(self) -> dict[str, Any]:
        tokens = sum(part.tokens.ids.numel() for parts in self.batches for part in parts)
        return {"tokens_per_step": tokens // len(self.batches), "most_parts": max(map(len, self.batches))}

    def before_step(self) -> None:
        schedule = self.workload.optimizer
        self.optimizer.set_rate(schedule.rate(self.steps % schedule.steps + 1))
        self.steps += 1

    def drop_gradients(self) -> None:
        for tensor in self.parameters.values():
            tensor.grad = None

    def train_on(self, batch: list[Part[Any]]) -> Tensor:
        self.drop_gradients()
        losses = []
        for part in batch:
            loss = self.loss(part)
            loss.backward()
            losses.append(loss.detach())
        self.optimizer.step(self.clip)
        return sum(losses[1:], losses[0])

    def gradients(self) -> dict[str, Tensor]:
        return {
            name: piece.to("cpu", torch.float32, copy=True)
            for names, tensor in self.parameters.items()
            if tensor.grad is not None
            for name, piece in zip(names, tensor.grad.chunk(len(names)), strict=True)
        }


class PlainFineTuner(FineTuner):
    def __init__(self, arrangement: Arrangement, workload: FineTuning, weights: dict[str, Tensor], device: str) -> None:
        super().__init__(arrangement, workload, weights, device)
        # Importing transformers takes seconds that the other arrangements need not spend.
        import joint
        import pretrained

        self.library = pretrained
        self.make_part: Any = joint.whole_part if workload.joint else pretrained.padded_part
        with self.device:
            if workload.pointers:
                self.model: Any = pretrained.PointerModel(workload.pointers, workload.encoder)
            elif workload.joint:
                self.model = joint.JointModel(workload.joint, workload.encoder)
            else:
                self.model = pretrained.make_model(workload.encoder, workload.config)
        self.parameters = {(name,): tensor for name, tensor in self.model.named_parameters()}
        self.optimizer = PlainOptimizer(self.parameters.values(), workload.optimizer)
        self.lay_out_batches()

    def parts(self, pieces: list[Piece]) -> list[Part[Any]]:
        if pointers := self.workload.pointers:
            return [self.library.pointer_part(*piece, pointers) for piece in pieces]
        return [self.make_part(*piece, self.workload.config, self.workload.objective) for piece in pieces]

    def loss(self, part: Part[Any]) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.arrangement.precision == "bf16"):
            return part_loss(self.library.output_of(self.model, part), part)

    def set_checking(self, checking: bool) -> None:
        self.clip = not checking
        self.library.set_dropout(self.model, not checking)

    def reset(self) -> None:
        self.model.load_state_dict(self.weights)


class TunedFineTuner(FineTuner):
    optimizer: TunedOptimizer

    def __init__(self, arrangement: Arrangement, workload: FineTuning, weights: dict[str, Tensor], device: str) -> None:
        super().__init__(arrangement, workload, weights, device)
        self.model = UnpaddedModel(
            arrangement, workload.encoder, workload.config, weights, self.device, pointers=workload.pointers
        )
        self.parameters = self.model.parameters
        self.optimizer = TunedOptimizer(self.parameters, workload.optimizer, arrangement.compiled)
        self.lay_out_batches()

    def parts(self, pieces: list[Piece]) -> list[Part[Any]]:
        config, batches = self.workload.config, [samples for samples, _ in pieces]
        sequences = [[sequence for sample in samples for sequence in sample.sequences] for samples in batches]
        if self.workload.joint:
            sequences = [[sample.whole for sample in samples] for samples in batches]
        layouts = lay_out(self.arrangement, sequences, self.on_gpu)
        if pointers := self.workload.pointers:
            parts = list[Part[Any]]()
            for tokens, (windows, whole) in zip(layouts, pieces, strict=True):
                labels = pointing(windows, pointers, tokens.first.tolist(), len(tokens.ids))
                tokens.pooled_row = labels.token_rows
                parts.append(Part(tokens, labels, Objective(label_weight=len(windows) / len(whole))))
            return parts
        # The head's one BiLSTM, if it has one, is small beside the encoder: a single padded bucket serves.
        for_head = Arrangement("f32", 1, graph=self.arrangement.graph)
        heads = head_batches(for_head, batches, config) if config else [None for _ in pieces]
        parts = [
            make_part(tokens, *piece, config, head, self.workload.objective)
            for tokens, piece, head in zip(layouts, pieces, heads, strict=True)
        ]
        if self.workload.joint:
            for part, samples in zip(parts, batches, strict=True):
                pool_clauses(part, samples, self.workload.joint)
        return parts

    def loss(self, part: Part[Any]) -> Tensor:
        return self.model.loss(part)

    def set_checking(self, checking: bool) -> None:
        self.clip = self.model.dropout = not checking

    def reset(self) -> None:
        self.optimizer.load(self.weights)
