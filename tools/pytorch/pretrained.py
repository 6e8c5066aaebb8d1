"""The models with a pretrained encoder, made of transformers' own classes and run on padded batches.

Nothing here derives from the engine, which is tested against it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from transformers.models.bert.modeling_bert import BertLayer

from batching import make_head_batch
from pointer import PointerHead, Pointing, pointing
from reference import Output
from schema import HeadConfig, Objective, PointerShape, Window
from tasks import Clauses, Part, ProjectedHead, make_part

TASK_LAYER_SETTINGS = (
    "hidden_size",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "layer_norm_eps",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
)
CHINESE = "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af]"


@dataclass
class Padded:
    ids: Tensor
    real: Tensor


def pad(sequences: list[list[int]]) -> Padded:
    ids = pad_sequence([torch.tensor(sequence) for sequence in sequences], batch_first=True)
    return Padded(ids, torch.arange(ids.shape[1]) < torch.tensor([len(sequence) for sequence in sequences])[:, None])


def padded_part(
    samples: list[Any],
    whole: list[Any],
    config: HeadConfig | None,
    objective: Objective,
    dtype: torch.dtype = torch.float32,
) -> Part[Padded]:
    tokens = pad([sequence for sample in samples for sequence in sample.sequences])
    head = make_head_batch(samples, config, dtype=dtype) if config else None
    return make_part(tokens, samples, whole, config, head, objective)


def pointer_part(windows: list[Window], whole: list[Window], shape: PointerShape) -> Part[Padded]:
    tokens = pad([window.ids for window in windows])
    first_tokens = list(range(0, tokens.ids.numel(), tokens.ids.shape[1]))
    labels = pointing(windows, shape, first_tokens, tokens.ids.numel())
    return Part(tokens, labels, Objective(label_weight=len(windows) / len(whole)))


def without_chinese_spaces(text: str) -> str:
    return re.sub(rf"(?<={CHINESE})\s+|\s+(?={CHINESE})", "", text)


def clause_ids(tokenizer: Any, text: str, positions: int) -> list[int]:
    """With [CLS] and [SEP], cut to the encoder's number of positions."""
    ids: list[int] = tokenizer(without_chinese_spaces(text), truncation=True, max_length=positions)["input_ids"]
    return ids


def clause_reader(folder: Path, encoder: dict[str, Any]) -> Callable[[list[str]], list[list[int]]]:
    """As `clause_ids`, for many texts at once and on all threads."""
    shape = AutoConfig.for_model(**encoder)
    tokenizer = AutoTokenizer.from_pretrained(folder, config=shape).backend_tokenizer
    tokenizer.enable_truncation(longest_sequence(shape))
    return lambda texts: [each.ids for each in tokenizer.encode_batch_fast(list(map(without_chinese_spaces, texts)))]


def longest_sequence(shape: Any) -> int:
    """RoBERTa's positions start after the padding token's id."""
    skipped = shape.pad_token_id + 1 if shape.model_type.endswith("roberta") else 0
    return int(shape.max_position_embeddings - skipped)


def reads_spaces(tokenizer: Any) -> bool:
    """Whether a piece of a longer text must keep the space before it."""
    return type(tokenizer.backend_tokenizer.model).__name__ == "BPE"


def layer_settings(shape: Any) -> dict[str, Any]:
    """Under BERT's names."""
    if shape.model_type != "distilbert":
        return {name: getattr(shape, name) for name in TASK_LAYER_SETTINGS}
    values = (
        shape.dim,
        shape.n_heads,
        shape.hidden_dim,
        shape.activation,
        1e-12,
        shape.dropout,
        shape.attention_dropout,
    )
    return dict(zip(TASK_LAYER_SETTINGS, values, strict=True))


def bare_encoder(shape: Any) -> Any:
    no_pooler = {} if shape.model_type == "distilbert" else {"add_pooling_layer": False}
    return AutoModel.from_config(shape, **no_pooler, dtype=torch.float32)


class PointerModel(PointerHead):
    def __init__(self, pointers: PointerShape, encoder: dict[str, Any]) -> None:
        shape = AutoConfig.for_model(**encoder)
        super().__init__(pointers, shape.hidden_size)
        self.encoder, rate = bare_encoder(shape), getattr(shape, "classifier_dropout", None)
        self.dropout = nn.Dropout(layer_settings(shape)["hidden_dropout_prob"] if rate is None else rate)

    def states(self, tokens: Padded) -> Tensor:
        hidden: Tensor = self.dropout(self.encoder(tokens.ids, attention_mask=tokens.real).last_hidden_state)
        return hidden.flatten(0, 1)

    def forward(self, tokens: Padded, labels: Pointing) -> Tensor:
        return self.loss(self.states(tokens), labels)


class ConditionalModel(ProjectedHead):
    def __init__(self, config: HeadConfig, shape: Any) -> None:
        super().__init__(config, shape.hidden_size)
        self.encoder = bare_encoder(shape)
        settings = layer_settings(shape)
        self.task_layer = BertLayer(AutoConfig.for_model("bert", **settings, attn_implementation="sdpa"))

    def forward(self, tokens: Padded, clauses: Clauses) -> Output:
        hidden = self.encoder(input_ids=tokens.ids, attention_mask=tokens.real).last_hidden_state
        return self.judge(self.task_layer(hidden, tokens.real[:, None, None, :])[:, 0], clauses)


def make_model(encoder: dict[str, Any], config: HeadConfig | None) -> Any:
    """With arbitrary weights. `encoder` is a checkpoint's config.json; without `config`, the task is direction."""
    shape = AutoConfig.for_model(**encoder)
    if config:
        return ConditionalModel(config, shape)
    shape.num_labels = 2
    return AutoModelForSequenceClassification.from_config(shape, dtype=torch.float32)


def output_of(model: Any, part: Part[Padded]) -> Output | Tensor:
    if isinstance(part.targets, Clauses | Pointing):
        output: Output | Tensor = model(part.tokens, part.targets)
        return output
    logits: Tensor = model(input_ids=part.tokens.ids, attention_mask=part.tokens.real).logits
    return logits


def encoder_of(model: Any) -> Any:
    return model.encoder if isinstance(model, ConditionalModel | PointerModel) else model.base_model


def set_dropout(model: nn.Module, enabled: bool) -> None:
    model.train(enabled)
    # cuDNN gives an LSTM a backward pass only in training mode.
    for module in model.modules():
        if isinstance(module, nn.LSTM):
            module.train()


def freeze(encoder: Any, count: int) -> None:
    """Fixes the embeddings and what only the lowest `count` layers use, and lets no gradient into those layers."""
    encoder.embeddings.requires_grad_(False)
    if encoder.config.model_type == "albert":
        encoder.encoder.embedding_hidden_mapping_in.requires_grad_(False)
        groups = encoder.encoder.albert_layer_groups
    else:
        groups = (encoder.transformer if encoder.config.model_type == "distilbert" else encoder.encoder).layer
    layers = range(encoder.config.num_hidden_layers)
    trained = {layer * len(groups) // len(layers) for layer in layers[count:]}
    # ALBERT calls one module for several layers, so the hook counts its calls.
    calls = cycle(layers)
    for index, group in enumerate(groups):
        group.requires_grad_(index in trained)
        group.register_forward_hook(lambda _group, _inputs, output: output.detach() if next(calls) < count else output)
