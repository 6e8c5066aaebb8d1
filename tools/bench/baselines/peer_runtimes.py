"""Opens a converted model in each peer, as a function from a batch of token ids to each text's output.

That is its logits or, from a bare encoder, its tokens' states.
"""

import importlib
import json
import os
import sys
import threading
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from bench.arrangements import EXACT, Arrangement
from bench.baselines.measure import set_up
from bench.baselines.packing import unpadded_blocks
from bench.baselines.peer_answers import pointer_shape
from bench.baselines.unpadded import UnpaddedModel

OPENVINO_FILE = "model.xml"
ONNX_FILE = "model.onnx"
CLASSIFIER_FILE = "classifier.npz"

Batch = list[list[int]]
"""Sorted by length."""
Logits = Callable[[Batch], Any]
"""As many threads as there are streams may call it at once."""


def import_quietly(module: str) -> Any:
    """With telemetry off, even where the environment has OpenVINO's package for it."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None
    return importlib.import_module(module)


def padded(batch: Batch) -> dict[str, Any]:
    ids, mask = (np.zeros((len(batch), len(batch[-1])), np.int64) for _ in range(2))
    for row, text in enumerate(batch):
        ids[row, : len(text)], mask[row, : len(text)] = text, 1
    return {"ids": ids, "mask": mask}


def open_openvino(model: Path, precision: str, threads: int, streams: int) -> Logits:
    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
    # Around int8 products it keeps its default, which is bf16 where the CPU has it.
    hint = {} if precision == "int8" else {"INFERENCE_PRECISION_HINT": precision}
    compiled = import_quietly("openvino").Core().compile_model(model / OPENVINO_FILE, "CPU", settings | hint)
    local = threading.local()

    def logits(batch: Batch) -> Any:
        if not hasattr(local, "request"):
            local.request = compiled.create_infer_request()
        if streams == 1:
            return local.request.infer(padded(batch), share_inputs=True)[0]
        local.request.start_async(padded(batch))
        local.request.wait()
        return local.request.get_output_tensor(0).data.copy()

    return logits


def open_onnxruntime(model: Path, _precision: str, threads: int, streams: int) -> Logits:
    onnxruntime = import_quietly("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads // streams
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(model / ONNX_FILE, options, ["CPUExecutionProvider"])
    types = {each.name: np.int32 if "int32" in each.type else np.int64 for each in session.get_inputs()}
    return lambda batch: session.run(None, {name: each.astype(types[name]) for name, each in padded(batch).items()})[0]


def open_ctranslate2(model: Path, precision: str, threads: int, streams: int) -> Logits:
    settings = {"intra_threads": threads // streams, "inter_threads": streams}
    compute_type = {"f32": "float32", "int8": "int8"}[precision]
    encoder = import_quietly("ctranslate2").Encoder(str(model), compute_type=compute_type, **settings)
    if not (model / CLASSIFIER_FILE).exists():
        return lambda batch: np.array(encoder.forward_batch(batch).last_hidden_state)
    classifier = dict(np.load(model / CLASSIFIER_FILE))

    def logits(batch: Batch) -> Any:
        # Unlike `@`, this wakes none of BLAS's threads.
        pooled = np.asarray(encoder.forward_batch(batch).pooler_output)
        return np.einsum("th,ch->tc", pooled, classifier["weight"]) + classifier["bias"]

    return logits


def open_pytorch(model: Path, precision: str, threads: int, streams: int) -> Logits:
    """The tuned transformer of W4: no padding, prepacked weights, and no work on outputs that nobody reads."""
    arrangement = Arrangement(precision, EXACT, onednn=True)
    set_up(arrangement, "cpu", threads // streams)
    config, weights = json.loads((model / "config.json").read_text()), load_file(model / "model.safetensors")
    pointers = None if config["task"] == "direction" else pointer_shape(model)
    encoder = config["encoder"] if pointers else config
    tuned = UnpaddedModel(arrangement, encoder, None, weights, torch.device("cpu"), frozen=True, pointers=pointers)

    def logits(batch: Batch) -> Any:
        # Opening it again for other streams changes the number.
        if torch.get_num_threads() != threads // streams:
            torch.set_num_threads(threads // streams)
        with torch.inference_mode():
            blocks = [torch.tensor(list(alike)) for _, alike in groupby(batch, len)]
            tokens = unpadded_blocks(blocks)
            if pointers:
                tokens.pooled_row = tokens.owner
                return tuned.encode(tokens).split(list(map(len, batch)))
            pooled = functional.linear(tuned.encode(tokens), *tuned.pooler).tanh()
            return functional.linear(pooled.float(), *tuned.classifier).numpy()

    return logits


OPENERS = {
    "openvino": open_openvino,
    "onnxruntime": open_onnxruntime,
    "ctranslate2": open_ctranslate2,
    "pytorch": open_pytorch,
}
