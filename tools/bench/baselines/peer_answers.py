"""From what a peer computes to the probability that wherefore gives each text. None of this is timed."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from bench import Result
from pointer import PointerHead, pointing
from schema import PointerShape, Window

Answer = Callable[[Result, Any], float]
"""From a text's tokens, and its logits or its states."""

# These are the two tasks' tags, and the least probabilities that their decoding follows.
ANCHOR, CAUSAL = 0, 2
LEAST_ANCHOR, LEAST_CAUSE = 0.02, 0.1


def of_direction(text: Result, logits: Any) -> float:
    exponentials = np.exp(np.asarray(logits, np.float64))
    return float(exponentials[text["class"]] / exponentials.sum())


def pointer_shape(model: Path) -> PointerShape:
    config = json.loads((model / "config.json").read_text())
    if config["task"] == "spans":
        return PointerShape([1] * 5, heads=5, slots=16, one_target=True)
    return PointerShape([1] * (2 + len(config["categories"])), heads=1, slots=32, one_target=False)


def open_answers(model: Path) -> Answer:
    config = json.loads((model / "config.json").read_text())
    if config["task"] == "direction":
        return of_direction
    head = PointerHead(pointer_shape(model), config["encoder"]["hidden_size"]).requires_grad_(False)
    with safe_open(model / "model.safetensors", "pt") as weights:
        head.load_state_dict({name: weights.get_tensor(name) for name in head.state_dict()})

    def answer(text: Result, states: Any) -> float:
        window = Window(text["ids"], text["units"], [[0, 0]] * len(text["units"]), [])
        batch = pointing([window], head.shape, [0], len(window.ids))
        units = head.pooled(torch.as_tensor(states)[: len(window.ids)], batch)
        tags = head.tags(units)[0].sigmoid()
        anchors = tags[:, ANCHOR].argsort(descending=True)[: head.shape.slots]
        if config["task"] == "spans":
            first, *others = tags[anchors[anchors > 1], ANCHOR].tolist()
            anchored = min(first + sum(each for each in others if each >= LEAST_ANCHOR), 1)
            return float(anchored + tags[0, CAUSAL]) / 2
        anchors = anchors[anchors > 0]
        causes = head.scores(units, anchors[None])[0, :, 0, 1:].sigmoid().amax(1)
        return float((tags[anchors, ANCHOR] * causes * (causes >= LEAST_CAUSE)).max())

    return answer
