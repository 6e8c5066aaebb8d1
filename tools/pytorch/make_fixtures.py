"""Regenerates weights/conditional/*.safetensors, the PyTorch results that the CPU backend is tested against."""

import argparse
import json
import random
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from batching import make_batch, make_head_batch
from reference import Model, loss_of, trainable
from schema import CONTEXTS, Config, Objective, Sample, Workload

STEPS = 10
BASE = Config(
    context="attention",
    mask=True,
    aggregate=True,
    vocabulary_size=12,
    embedding_size=5,
    hidden_size=3,
    heads=1,
    cause_slots=3,
    context_slots=5,
    dropout=0.0,
    frozen_embedding=False,
)


def make_batches(seed: str) -> list[list[Sample]]:
    """Three batches of different sizes; no sample of the second has conditions."""
    generator = random.Random(seed)

    def clause() -> list[int]:
        # The last word never occurs, so only the L2 term moves its vector.
        return generator.choices(range(BASE.vocabulary_size - 1), k=generator.randint(1, 6))

    def sample(causes: int, context: int, conditions: list[int], label: bool, conditional: bool) -> Sample:
        return Sample(
            [clause() for _ in range(causes)],
            clause(),
            [clause() for _ in range(context)],
            conditions,
            label,
            conditional,
        )

    return [
        [
            sample(1, 3, [1], True, True),
            sample(2, 0, [], True, False),
            sample(3, BASE.context_slots, [0, 4], True, True),
            sample(1, 1, [], False, True),
            # The emotion clause is also a cause; one-word clauses; repeated words.
            Sample([[0], [3, 3, 7, 3]], [3, 3, 7, 3], [[5], [7, 7]], [], False, False),
        ],
        [sample(3, 0, [], False, False), sample(1, 4, [], True, False), sample(2, 2, [], False, True)],
        [
            sample(2, 1, [0], True, True),
            sample(1, 2, [], False, True),
            sample(1, 4, [2, 3], True, True),
            sample(3, 3, [], True, False),
        ],
    ]


def cases() -> Iterator[tuple[str, Workload]]:
    def case(name: str, config: Config, objective: Objective | None = None) -> tuple[str, Workload]:
        return name, Workload(config, objective or Objective(), 1e-2, 1e-3, make_batches(name))

    for context, mask, aggregate in product(CONTEXTS, (False, True), (False, True)):
        name = context + "-mask" * mask + "-aggregate" * aggregate
        yield case(name, replace(BASE, context=context, mask=mask, aggregate=aggregate))
    yield case("two-heads", replace(BASE, heads=2, hidden_size=4))
    yield case("frozen-embedding", replace(BASE, frozen_embedding=True))
    yield case("four-cause-slots", replace(BASE, context="bilstm", cause_slots=4))
    yield case("losses-flipped", BASE, Objective(0.7, 3.0, without_context_loss=False, with_context_loss=True))
    yield case("all-losses-no-aggregate", replace(BASE, aggregate=False), Objective(with_context_loss=True))
    name, workload = case("no-conditions", BASE)
    yield name, replace(workload, batches=workload.batches[1:])


def compute(name: str, workload: Workload) -> dict[str, Tensor]:
    model = Model(workload.config).double()
    generator = random.Random(name)
    with torch.no_grad():
        for parameter in model.parameters():
            # Multiples of 2^-12 are exact in f32; a wide range keeps softmaxes and gates far from uniform.
            values = [generator.randint(-4096, 4096) / 4096 for _ in range(parameter.numel())]
            parameter.copy_(torch.tensor(values).view_as(parameter))
    tensors = {f"initial.{key}": value.clone() for key, value in model.state_dict().items()}
    config = workload.config
    batches = [
        make_batch(each, config, make_head_batch(each, config, dtype=torch.float64)) for each in workload.batches
    ]
    parameters = trainable(model)

    output = model(batches[0])
    gradients = torch.autograd.grad(loss_of(output, batches[0], workload.objective), list(parameters.values()))
    tensors |= {f"gradient.{key}": gradient for key, gradient in zip(parameters, gradients, strict=True)}
    tensors |= output.probabilities()

    optimizer = torch.optim.Adam(parameters.values(), lr=workload.learning_rate)
    losses = []
    for step in range(STEPS):
        batch = batches[step % len(batches)]
        loss = loss_of(model(batch), batch, workload.objective)
        optimizer.zero_grad()
        (loss + workload.l2 * sum(parameter.square().sum() for parameter in parameters.values())).backward()
        optimizer.step()
        losses.append(loss)
    tensors["losses"] = torch.stack(losses)
    tensors |= {f"final.{key}": value for key, value in model.state_dict().items()}
    return {key: value.detach().clone().contiguous() for key, value in tensors.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parents[2] / "weights/conditional")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for name, workload in cases():
        case = json.dumps(asdict(workload), separators=(",", ":"))
        save_file(compute(name, workload), folder / f"{name}.safetensors", metadata={"case": case})
        print(name)


if __name__ == "__main__":
    main()
