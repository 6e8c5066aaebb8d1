"""Opens a trained run folder in PyTorch and prints predictions, to compare with `wherefore predict`.

Words must already be separated by spaces: this script segments nothing.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from batching import make_batch
from reference import Model
from schema import Config, Sample

UNKNOWN_WORD = 0
CONDITION_THRESHOLD = 0.1


def open_run(folder: Path) -> tuple[Model, dict[str, int]]:
    saved = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if (saved["format_version"], saved["task"]) != (1, "conditional"):
        raise ValueError("config.json does not describe a conditional model of format version 1")
    model = Model(Config(**saved["model"])).eval()
    model.load_state_dict(load_file(folder / "model.safetensors"), strict=True)
    words = (folder / "vocab.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    if len(words) != model.embedding.num_embeddings:
        raise ValueError(f"vocab.txt has {len(words)} words, but the model has {model.embedding.num_embeddings}")
    return model, {word: row for row, word in enumerate(words)}


def predict(model: Model, vocabulary: dict[str, int], document: dict[str, Any]) -> dict[str, Any]:
    clauses = [
        [vocabulary.get(word, UNKNOWN_WORD) for word in clause.split()] or [UNKNOWN_WORD]
        for clause in document["clauses"]
    ]
    emotion, causes = document["emotion"], sorted(set(document["causes"]))
    if not causes or not all(0 <= index < len(clauses) for index in (emotion, *causes)):
        raise ValueError("`emotion` and `causes` must be indexes of clauses")
    context = [index for index in range(len(clauses)) if index != emotion and index not in causes]
    sample = Sample([clauses[i] for i in causes], clauses[emotion], [clauses[i] for i in context], [], False, False)
    with torch.no_grad():
        output = model(make_batch([sample], model.config))

    probability = output.final[0, 1].exp().item()
    prediction = {
        "id": document.get("id"),
        "causal": probability > 0.5,
        "probability": probability,
        "probability_without_context": None,
        "clause_probabilities": None,
        "conditions": None,
    }
    if output.without_context is not None:
        prediction["probability_without_context"] = output.without_context[0, 1].exp().item()
    if output.mask_logits is not None:
        mask = dict(zip(context, output.mask_logits.sigmoid().tolist(), strict=True))
        prediction["clause_probabilities"] = [mask.get(index) for index in range(len(clauses))]
        prediction["conditions"] = [index for index in context if mask[index] > CONDITION_THRESHOLD]
    return prediction


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder that `wherefore train conditional` wrote")
    parser.add_argument("documents", type=Path, help="JSON lines with `clauses`, `emotion` and `causes`")
    arguments = parser.parse_args()
    where = str(arguments.run)
    try:
        model, vocabulary = open_run(arguments.run)
        where = str(arguments.documents)
        for number, line in enumerate(arguments.documents.read_text(encoding="utf-8-sig").split("\n"), start=1):
            where = f"{arguments.documents}, line {number}"
            if line.strip():
                print(json.dumps(predict(model, vocabulary, json.loads(line)), ensure_ascii=False))
    except KeyError as error:
        sys.exit(f"{where}: the field {error} is missing")
    except (OSError, ValueError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        sys.exit(f"{where}: {error}")


if __name__ == "__main__":
    main()
