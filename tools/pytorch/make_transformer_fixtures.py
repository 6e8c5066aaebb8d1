"""Regenerates the fixtures of weights/transformer and weights/pointer, or writes one for a real checkpoint."""

import argparse
import json
import math
import random
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from joint import JointModel, Marks, PlacedSample, joint_part, within
from make_fixtures import BASE, STEPS, make_batches
from optimizers import PlainOptimizer
from pretrained import (
    PointerModel,
    clause_ids,
    encoder_of,
    freeze,
    make_model,
    output_of,
    padded_part,
    pointer_part,
    set_dropout,
)
from reference import Output, trainable
from schema import CONTEXTS, HeadConfig, Objective, Optimizer, PointerShape, Relation, Sample, Window
from tasks import Part, part_loss

WEIGHTS = Path(__file__).resolve().parents[2] / "weights"
# The decay is large enough to show within ten steps.
OPTIMIZERS = (Optimizer("lamb", 1e-2, 0.1, 20), Optimizer("adamw", 2e-3, 0.1, 20))
# Of the twelve variants, by number.
FREEZE = {2: 0, 3: 1, 4: 0, 5: 1, 6: 3, 11: 1}
COMPLETE = (0, 1)
ZERO_MASK = 11
SCALES = (1.0, 0.5, 2.0, 0.25, 4.0, 8.0, 0.12)
FEW_ENCODER_TENSORS = r"embeddings\.LayerNorm\.weight|mapping_in\.bias|(query|ffn|intermediate\.dense)\.bias"
KEY_WEIGHTS = ("key.weight", "k_lin.weight")
REAL_DOCUMENTS = 3
# Any tokens that no clause has. The window is short enough for some samples to lose context.
MARKS = Marks(first=2, last=3, cause=5, emotion=6)
WINDOW = 36


@dataclass(frozen=True)
class Case:
    name: str
    checkpoint: str
    config: HeadConfig | None
    optimizer: Optimizer
    freeze: int | None
    batches: list[list[Any]]
    complete: bool = True
    """Whether the results of every trainable tensor are stored."""
    zero: str = ""
    """A tensor that starts at zero, where LAMB has no trust ratio to take."""
    pointers: PointerShape | None = None

    @property
    def joint(self) -> HeadConfig | None:
        return self.config if self.config and self.config.context == "joint" else None

    def part(self, batch: list[Any]) -> Part[Any]:
        if self.pointers:
            return pointer_part(batch, batch, self.pointers)
        if self.joint:
            return joint_part([within(sample, WINDOW) for sample in batch], self.joint, MARKS, torch.float64)
        return padded_part(batch, batch, self.config, Objective(), torch.float64)

    def to_json(self) -> str:
        conditional = {"config": asdict(self.config), "objective": asdict(Objective())} if self.config else {}
        case: dict[str, Any] = {
            "task": "conditional" if self.config else self.name.partition("-")[0],
            "checkpoint": self.checkpoint,
            **conditional,
        }
        batches = [[asdict(sample) for sample in batch] for batch in self.batches]
        case |= {"optimizer": asdict(self.optimizer), "freeze": self.freeze, "batches": batches}
        if self.joint:
            case |= {"marks": asdict(MARKS), "window": WINDOW}
        return json.dumps(case, separators=(",", ":"))


def tiny_batches(name: str, checkpoint: str, conditional: bool) -> list[list[Any]]:
    """The word-embedding fixtures' batches, with a token for each word."""
    tokenizer = AutoTokenizer.from_pretrained(WEIGHTS / "checkpoints" / checkpoint)
    generator = random.Random(name)
    # Never [PAD], to which transformers gives no gradient.
    tokens = generator.sample(range(9, len(tokenizer)), BASE.vocabulary_size)

    def ids(words: list[int]) -> list[int]:
        return [tokenizer.cls_token_id, *(tokens[word] for word in words), tokenizer.sep_token_id]

    def convert(sample: Sample) -> Sample | Relation:
        if not conditional:
            return Relation(ids([word for clause in sample.sequences for word in clause]), sample.label)
        # One clause is longer than a tile of 16 tokens.
        emotion = sample.emotion if sample.conditions != [1] else (sample.emotion * 17)[:17]
        causes, context = ([ids(clause) for clause in clauses] for clauses in (sample.causes, sample.context))
        return replace(sample, causes=causes, emotion=ids(emotion), context=context)

    return [[convert(sample) for sample in batch] for batch in make_batches(name)]


def placed(sample: Sample, generator: random.Random) -> PlacedSample:
    """With its clauses in any order, and an emotion that is a cause too wherever there are two."""
    causes, context = ([clause[1:-1] for clause in clauses] for clauses in (sample.causes, sample.context))
    emotion, *others = generator.sample(range(len(sample.sequences)), len(sample.sequences))
    indexes = sorted(others[: len(causes)])
    own, emotion = (causes[1], indexes[1]) if len(causes) == 2 else (sample.emotion[1:-1], emotion)
    indexes += [emotion, *sorted(others[len(causes) :])]
    return PlacedSample(causes, own, context, sample.conditions, sample.label, sample.conditional, indexes)


def tiny_cases() -> Iterator[Case]:
    for number, (context, mask, aggregate) in enumerate(product(CONTEXTS, (False, True), (False, True))):
        name = context + "-mask" * mask + "-aggregate" * aggregate
        config = HeadConfig(context, mask, aggregate, BASE.hidden_size, 1, BASE.cause_slots, BASE.context_slots, 0.0)
        checkpoint = ("bert", "albert")[(number + number // 4) % 2]
        optimizer = OPTIMIZERS[(number // 2 + number // 8) % 2]
        batches, zero = tiny_batches(name, checkpoint, True), "mask.weight" * (number == ZERO_MASK)
        yield Case(name, checkpoint, config, optimizer, FREEZE.get(number), batches, number in COMPLETE, zero)
    for checkpoint in ("bert", "albert"):
        name = f"direction-{checkpoint}"
        yield Case(name, checkpoint, None, OPTIMIZERS[1], None, tiny_batches(name, checkpoint, False))
        name, bert = f"joint-{checkpoint}", checkpoint == "bert"
        config = HeadConfig("joint", True, bert, BASE.hidden_size, 1, BASE.cause_slots, BASE.context_slots, 0.0)
        generator = random.Random(checkpoint)
        batches = [[placed(sample, generator) for sample in batch] for batch in tiny_batches(name, checkpoint, True)]
        yield Case(name, checkpoint, config, OPTIMIZERS[1], None if bert else 1, batches, complete=bert)
    for checkpoint in ("roberta", "xlm-roberta", "distilbert"):
        name = f"direction-{checkpoint}"
        yield Case(name, checkpoint, None, OPTIMIZERS[1], None, tiny_batches(name, checkpoint, False))
    # One family has a single token type and the other none.
    for checkpoint in ("roberta", "distilbert"):
        name, generator = f"joint-{checkpoint}", random.Random(checkpoint)
        config = HeadConfig("joint", True, True, BASE.hidden_size, 1, BASE.cause_slots, BASE.context_slots, 0.0)
        batches = [[placed(sample, generator) for sample in batch] for batch in tiny_batches(name, checkpoint, True)]
        yield Case(name, checkpoint, config, OPTIMIZERS[0], None, batches, complete=False)


def pointer_cases() -> Iterator[Case]:
    """With each task's own shape. Windows are long enough for every class of distance."""
    spans = PointerShape([1, 1, 3, 0.1, 0.1], heads=5, slots=16, one_target=True)
    pairs = PointerShape([1, 0.5, 0.3, 0.3], heads=1, slots=32, one_target=False)
    for name, checkpoint, shape in (("spans-roberta", "roberta", spans), ("pairs-bert", "bert", pairs)):
        generator = random.Random(name)
        batches = [[random_window(units, shape, generator) for units in batch] for batch in ((24, 2, 7), (5, 11))]
        yield Case(name, checkpoint, None, OPTIMIZERS[1], None, batches, pointers=shape)


def random_window(count: int, shape: PointerShape, generator: random.Random) -> Window:
    lengths = [1, *(generator.randint(1, 2) for _ in range(count - 1))]
    units = [[sum(lengths[:unit]), length] for unit, length in enumerate(lengths)]
    labels = [[generator.getrandbits(len(shape.tag_weights)) for _ in range(2)] for _ in units]

    def targets() -> list[list[int]]:
        each = 1 if shape.one_target else generator.randint(0, 2)
        return [[head, unit] for head in range(shape.heads) for unit in generator.sample(range(count), each)]

    anchors = [[anchor, targets()] for anchor in (1, count - 1, count // 2)[: count // 3]]
    # The last token is in no unit.
    return Window([generator.randrange(9, 60) for _ in range(sum(lengths) + 1)], units, labels, anchors)


def pointer_outputs(model: PointerModel, part: Part[Any]) -> dict[str, Tensor]:
    """For each unit of each window, its tags, and the first window's scores with each of its units as the anchor."""
    labels: Any = part.targets
    units = model.pooled(model.states(part.tokens), labels)
    everyone = torch.arange(units.shape[1])[None]
    return {"tags": model.tags(units)[labels.real], "scores": model.scores(units[:1], everyone)[0]}


def read_ecpe(path: Path) -> Iterator[tuple[list[str], int, int]]:
    """Each document's clauses, and its first pair's emotion and cause."""
    lines = iter(path.read_text(encoding="utf-8-sig").splitlines())
    for header in lines:
        emotion, cause = (int(number) - 1 for number in re.findall(r"\d+", next(lines))[:2])
        yield [next(lines).split(",", 3)[3] for _ in range(int(header.split()[1]))], emotion, cause


def real_case(checkpoint: str, task: str, data: Path) -> Case:
    """The labels are arbitrary."""
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    positions = min(tokenizer.model_max_length, 64)
    samples: list[Any] = []
    for number, (texts, emotion, cause) in zip(range(REAL_DOCUMENTS), read_ecpe(data), strict=False):
        label = number % 2 == 0
        if task == "direction":
            samples.append(Relation(clause_ids(tokenizer, " ".join(texts), positions - 9 * number), label))
            continue
        clauses = [clause_ids(tokenizer, text, positions) for text in texts]
        context = [clause for index, clause in enumerate(clauses) if index not in (emotion, cause)][:3]
        conditions = [0] if label and context else []
        samples.append(Sample([clauses[cause]], clauses[emotion], context, conditions, label, bool(conditions)))
    config = HeadConfig("attention", True, True, 100, 1, 3, 75, 0.0) if task == "conditional" else None
    return Case(task, checkpoint, config, OPTIMIZERS[task == "direction"], None, [samples])


def start(case: Case, source: str | Path, scale: float) -> tuple[Any, dict[str, Tensor]]:
    """The model, and those of its tensors that the checkpoint lacks. `scale` multiplies the classifiers' weights."""
    checkpoint, report = AutoModel.from_pretrained(source, output_loading_info=True)
    shape = checkpoint.config.to_dict()
    if case.pointers:
        model: Any = PointerModel(case.pointers, shape).double()
    else:
        model = (JointModel(case.joint, shape) if case.joint else make_model(shape, case.config)).double()
    set_dropout(model, False)
    encoder = encoder_of(model)
    loaded = {name: value for name, value in checkpoint.named_parameters() if name not in report["missing_keys"]}
    inherited = {tensor: loaded[name] for name, tensor in encoder.named_parameters() if name in loaded}
    generator = torch.Generator().manual_seed(random.Random(case.name).getrandbits(32))
    initial = {}
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if tensor in inherited:
                tensor.copy_(inherited[tensor])
                continue
            noise = torch.randn(tensor.shape, generator=generator) * (name != case.zero)
            if tensor.dim() == 1:
                initial[name] = 0.1 * noise + name.endswith("weight")
            else:
                classifier = name.startswith(("with_context", "without_context", "classifier"))
                initial[name] = noise / math.sqrt(tensor.shape[1]) * (scale if classifier else 1)
            tensor.copy_(initial[name])
    if case.freeze is not None:
        freeze(encoder, case.freeze)
    return model, initial


def stored_names(case: Case, names: list[str]) -> list[str]:
    if case.complete:
        return names
    lowest_matrix = next(name for name in names if name.startswith("encoder.") and name.endswith(KEY_WEIGHTS))
    return [
        name
        for name in names
        if name == lowest_matrix or re.search(FEW_ENCODER_TENSORS, name) or not name.startswith(("encoder", "task"))
    ]


def compute(case: Case, source: str | Path, scale: float, steps: int) -> dict[str, Tensor]:
    model, initial = start(case, source, scale)
    tensors = {f"initial.{name}": value for name, value in initial.items()}
    parts = [case.part(batch) for batch in case.batches]
    parameters = trainable(model)
    names = stored_names(case, list(parameters))

    if not (case.joint or case.pointers):
        tokens = parts[0].tokens
        tensors["hidden"] = encoder_of(model)(tokens.ids, tokens.real).last_hidden_state[tokens.real]
    output = output_of(model, parts[0])
    if case.pointers:
        tensors |= pointer_outputs(model, parts[0])
    else:
        tensors |= output.probabilities() if isinstance(output, Output) else {"probability": output.softmax(1)[:, 1]}
    first_loss = part_loss(output, parts[0])
    gradients = torch.autograd.grad(first_loss, [parameters[name] for name in names])
    tensors |= {f"gradient.{name}": gradient for name, gradient in zip(names, gradients, strict=True)}
    if not steps:
        return tensors | {"losses": first_loss.view(1)}

    optimizer = PlainOptimizer(parameters.values(), case.optimizer)
    losses, norms = [], []
    for step in range(steps):
        part = parts[step % len(parts)]
        model.zero_grad()
        losses.append(part_loss(output_of(model, part), part))
        losses[-1].backward()
        optimizer.set_rate(case.optimizer.rate(step + 1))
        norms.append(optimizer.step())
    tensors |= {"losses": torch.stack(losses), "gradient_norms": torch.stack(norms)}
    return tensors | {f"final.{name}": parameters[name] for name in names}


def compute_with_some_clipping(case: Case) -> dict[str, Tensor]:
    for attempt, scale in product(range(8), SCALES):
        tensors = compute(
            replace(case, name=f"{case.name} {attempt}"), WEIGHTS / "checkpoints" / case.checkpoint, scale, STEPS
        )
        if 2 <= (tensors["gradient_norms"] > 1).sum() <= STEPS - 2:
            return tensors
    sys.exit(f"{case.name}: no seed and scale has some steps clipped and others not")


def save(case: Case, tensors: dict[str, Tensor], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = {name: value.detach().float().contiguous() for name, value in tensors.items()}
    save_file(stored, path, metadata={"case": case.to_json()})
    print(f"{path.name}: {case.checkpoint}, {case.optimizer.kind}, freeze {case.freeze}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder (default: weights); with --checkpoint, a file")
    parser.add_argument("--checkpoint", help="a Hugging Face name or a folder")
    parser.add_argument("--data", type=Path, help="with --checkpoint: the ECPE file to take clauses from")
    parser.add_argument("--task", choices=("conditional", "direction"), default="conditional", help="with --checkpoint")
    parser.add_argument("--only", default="", help="only the cases whose names start so")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if not arguments.checkpoint:
        folder = arguments.out or WEIGHTS
        for case in (case for case in pointer_cases() if case.name.startswith(arguments.only)):
            tensors = compute(case, WEIGHTS / "checkpoints" / case.checkpoint, 1, STEPS)
            save(case, tensors, folder / "pointer" / f"{case.name}.safetensors")
        for case in (case for case in tiny_cases() if case.name.startswith(arguments.only)):
            save(case, compute_with_some_clipping(case), folder / "transformer" / f"{case.name}.safetensors")
    elif arguments.out and arguments.data:
        case = real_case(arguments.checkpoint, arguments.task, arguments.data)
        save(case, compute(case, arguments.checkpoint, 0.25, 0), arguments.out)
    else:
        parser.error("--checkpoint needs --data and --out")


if __name__ == "__main__":
    main()
