"""Converts a direction model, or a bare encoder, for each peer, with that peer's own tools."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from bench import Result
from bench.baselines.peer_runtimes import CLASSIFIER_FILE, ONNX_FILE, OPENVINO_FILE, import_quietly
from bench.baselines.peer_texts import real_relations
from bench.baselines.server import Channel
from bench.inputs import read_lines
from predict import marked_ids

INPUTS = ["ids", "mask"]
CALIBRATION_TEXTS = 32
DONE: Result = {"status": "passed"}


def fusable_attention(_module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any) -> Any:
    """It divides the scores, since ONNX Runtime's fusion takes a multiplication for part of the mask."""
    weights = (query @ key.transpose(2, 3) / (1 / options["scaling"]) + mask).softmax(-1)
    return (weights @ value).transpose(1, 2), None


AttentionInterface.register("fusable", fusable_attention)


def load(folder: str, **options: str) -> Any:
    has_head = AutoConfig.from_pretrained(folder).architectures
    return (AutoModelForSequenceClassification if has_head else AutoModel).from_pretrained(folder, **options)


class Traceable(nn.Module):
    """transformers' modules, with the mask made in the way that ONNX Runtime's attention fusion looks for."""

    def __init__(self, folder: str, attention: str) -> None:
        super().__init__()
        self.model = load(folder, attn_implementation=attention)
        self.eval()

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        base = self.model.base_model
        added = (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        hidden: Tensor = base.encoder(base.embeddings(input_ids=ids, token_type_ids=torch.zeros_like(ids)), added)[0]
        if base is self.model:
            return hidden
        pooled = base.pooler(hidden[:, 0]).tanh() if isinstance(base.pooler, nn.Linear) else base.pooler(hidden)
        logits: Tensor = self.model.classifier(pooled)
        return logits


def example() -> tuple[Tensor, Tensor]:
    return torch.arange(18).view(2, 9), torch.ones(2, 9, dtype=torch.long).tril(7)


def to_openvino(_channel: Channel, model: str, out: str) -> Result:
    openvino = import_quietly("openvino")
    shapes = [(name, [-1, -1]) for name in INPUTS]
    converted = openvino.convert_model(Traceable(model, "sdpa"), example_input=example(), input=shapes)
    openvino.save_model(converted, Path(out) / OPENVINO_FILE, compress_to_fp16=False)
    return DONE


def quantize_openvino(_channel: Channel, model: str, out: str, source: str, relations: str) -> Result:
    """NNCF's static quantization for transformers, which includes SmoothQuant."""
    openvino, nncf = import_quietly("openvino"), import_quietly("nncf")
    tokenizer = AutoTokenizer.from_pretrained(model)
    rows = real_relations(tokenizer, list(read_lines(Path(relations))), CALIBRATION_TEXTS)

    def inputs_of(row: Result) -> dict[str, Any]:
        ids = np.array([marked_ids(tokenizer, row)])
        return dict(zip(INPUTS, (ids, np.ones_like(ids)), strict=True))

    wide, calibration = openvino.Core().read_model(Path(source) / OPENVINO_FILE), nncf.Dataset(rows, inputs_of)
    quantized = nncf.quantize(wide, calibration, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(rows))
    openvino.save_model(quantized, Path(out) / OPENVINO_FILE, compress_to_fp16=False)
    return DONE


def to_onnxruntime(_channel: Channel, model: str, out: str) -> Result:
    optimizer = import_quietly("onnxruntime.transformers.optimizer")
    module, path = Traceable(model, "fusable"), Path(out) / ONNX_FILE
    path.parent.mkdir()
    axes = {name: {0: "texts", 1: "tokens"} for name in INPUTS}
    torch.onnx.export(module, example(), path, input_names=INPUTS, dynamic_axes=axes, opset_version=17, dynamo=False)
    config = module.model.config
    fused = optimizer.optimize_model(str(path), "bert", config.num_attention_heads, config.hidden_size)
    # Its pattern misses ALBERT's first layer, whose input comes from a linear layer and not a LayerNorm.
    expected = config.num_hidden_layers - (config.model_type == "albert")
    if (count := fused.get_fused_operator_statistics()["Attention"]) < expected:
        raise RuntimeError(f"ONNX Runtime fused the attention of only {count} layers")
    fused.save_model_to_file(str(path))
    return DONE


def quantize_onnxruntime(_channel: Channel, out: str, source: str, **_: str) -> Result:
    """Dynamic quantization, which ONNX Runtime recommends for transformers."""
    quantization, onnx = import_quietly("onnxruntime.quantization"), import_quietly("onnx")
    Path(out).mkdir()
    # Shape inference does not see through the fused operators.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    paths = (Path(folder) / ONNX_FILE for folder in (source, out))
    quantization.quantize_dynamic(*paths, per_channel=True, extra_options=options)
    return DONE


def to_ctranslate2(_channel: Channel, model: str, out: str) -> Result:
    """Its encoder ends at the pooler, so the classifier is kept beside it."""
    import_quietly("ctranslate2.converters").TransformersConverter(model).convert(out)
    if classifier := getattr(load(model), "classifier", None):
        np.savez(Path(out) / CLASSIFIER_FILE, **{name: each.numpy() for name, each in classifier.state_dict().items()})
    return DONE
