"""The models with a pretrained encoder, rewritten for speed.

Tokens are unpadded, queries, keys and values come from one product, weights and activations are in the working
precision, and the last layer's output and feed-forward run on first tokens alone. All that lies between two
attentions is one function, so that torch.compile fuses the whole of it and compiles it only once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from arrangements import Arrangement
from layouts import fast_dropout
from packing import Unpadded, attention
from schema import FineTuning
from tasks import Clauses, Part, ProjectedHead, part_loss

Affine = tuple[Tensor, Tensor]
"""A weight and its bias."""
Names = tuple[str, ...]
"""The model's tensors that one parameter stacks."""

# Where transformers keeps a layer's projections, then its other modules in the order of `Layer`.
MODULES = {
    "bert": (
        "attention.self",
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ),
    "albert": ("attention", "attention.dense", "attention.LayerNorm", "ffn", "ffn_output", "full_layer_layer_norm"),
}
GELU_APPROXIMATION = {"gelu": "none", "gelu_new": "tanh"}


class Layer(NamedTuple):
    qkv: Affine
    output: Affine
    attention_norm: Affine
    up: Affine
    down: Affine
    norm: Affine


@dataclass(frozen=True)
class Options:
    epsilon: float
    gelu: str
    dropout: float
    final_dropout: float
    """After the feed-forward block, where ALBERT has none."""


def normalise(rows: Tensor, norm: Affine, options: Options) -> Tensor:
    return functional.layer_norm(rows, norm[0].shape, *norm, options.epsilon)


def begin(
    words: Tensor, positions: Tensor, kind: Tensor, norm: Affine, mapping: Affine | None, qkv: Affine, options: Options
) -> tuple[Tensor, Tensor]:
    """From the embeddings to the first layer's queries, keys and values."""
    hidden = fast_dropout(normalise(words + positions + kind[0], norm, options), options.dropout)
    hidden = functional.linear(hidden, *mapping) if mapping else hidden
    return hidden, functional.linear(hidden, *qkv)


def finish(hidden: Tensor, attended: Tensor, layer: Layer, options: Options) -> Tensor:
    projected = fast_dropout(functional.linear(attended, *layer.output), options.dropout)
    hidden = normalise(hidden + projected, layer.attention_norm, options)
    inner = functional.gelu(functional.linear(hidden, *layer.up), approximate=options.gelu)
    fed = fast_dropout(functional.linear(inner, *layer.down), options.final_dropout)
    return normalise(hidden + fed, layer.norm, options)


def advance(hidden: Tensor, attended: Tensor, layer: Layer, qkv: Affine, options: Options) -> tuple[Tensor, Tensor]:
    """From one layer's attention to the next one's queries, keys and values."""
    hidden = finish(hidden, attended, layer, options)
    return hidden, functional.linear(hidden, *qkv)


def layer_prefixes(encoder: dict[str, Any]) -> list[str]:
    layers = encoder["num_hidden_layers"]
    if encoder["model_type"] == "bert":
        return [f"encoder.layer.{layer}" for layer in range(layers)]
    return [
        f"encoder.albert_layer_groups.{layer * encoder['num_hidden_groups'] // layers}.albert_layers.{inner}"
        for layer in range(layers)
        for inner in range(encoder["inner_group_num"])
    ]


class UnpaddedModel:
    def __init__(
        self, arrangement: Arrangement, workload: FineTuning, weights: dict[str, Tensor], device: torch.device
    ) -> None:
        self.encoder, self.cudnn = workload.encoder, arrangement.cudnn
        self.dtype = torch.bfloat16 if arrangement.precision == "bf16" else torch.float32
        self.parameters: dict[Names, nn.Parameter] = {}
        self.dropout = True
        family = self.encoder["model_type"]
        base = "encoder" if workload.config else family

        def take(*names: str, dtype: torch.dtype = self.dtype) -> Tensor:
            if names not in self.parameters:
                self.parameters[names] = nn.Parameter(torch.cat([weights[name] for name in names]).to(device, dtype))
            return self.parameters[names]

        def affine(*modules: str, dtype: torch.dtype = self.dtype) -> Affine:
            weight, bias = (take(*(f"{each}.{kind}" for each in modules), dtype=dtype) for kind in ("weight", "bias"))
            return weight, bias

        def layer(prefix: str, family: str) -> tuple[Layer, str]:
            projections, *others = (f"{prefix}.{module}" for module in MODULES[family])
            qkv = affine(*(f"{projections}.{part}" for part in ("query", "key", "value")))
            return Layer(qkv, *map(affine, others)), family

        tables = ("word", "position", "token_type")
        self.tables = [take(f"{base}.embeddings.{table}_embeddings.weight") for table in tables]
        self.norm = affine(f"{base}.embeddings.LayerNorm")
        self.mapping = affine(f"{base}.encoder.embedding_hidden_mapping_in") if family == "albert" else None
        self.layers = [layer(f"{base}.{prefix}", family) for prefix in layer_prefixes(self.encoder)]
        if workload.config:
            self.layers.append(layer("task_layer", "bert"))
            self.head = ProjectedHead(workload.config, self.encoder["hidden_size"]).to(device)
            self.parameters |= {(name,): tensor for name, tensor in self.head.named_parameters()}
        else:
            self.pooler = affine("bert.pooler.dense" if family == "bert" else "albert.pooler")
            self.classifier = affine("classifier", dtype=torch.float32)

        def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
            return torch.compile(function, dynamic=False) if arrangement.compiled else function

        self.begin, self.advance, self.finish = compiled(begin), compiled(advance), compiled(finish)

    def rate(self, *names: str) -> float:
        """The first of these dropout rates that the encoder's configuration sets."""
        rate = next(self.encoder[name] for name in names if self.encoder.get(name) is not None)
        return float(rate * self.dropout)

    def options(self, family: str) -> Options:
        rate = self.rate("hidden_dropout_prob")
        gelu = GELU_APPROXIMATION[self.encoder["hidden_act"]]
        return Options(self.encoder.get("layer_norm_eps", 1e-12), gelu, rate, rate * (family == "bert"))

    def first_tokens(self, tokens: Unpadded) -> Tensor:
        attend = attention(tokens, self.encoder["num_attention_heads"], self.dtype, self.cudnn)
        rate = self.rate("attention_probs_dropout_prob")
        words, positions, kinds = self.tables
        embedded = any_rows(functional.embedding(tokens.ids, words), functional.embedding(tokens.positions, positions))
        first_qkv = self.layers[0][0].qkv
        hidden, qkv = self.begin(*embedded, kinds, self.norm, self.mapping, first_qkv, self.options("bert"))
        for (layer, family), (following, _) in zip(self.layers, self.layers[1:], strict=False):
            hidden, qkv = self.advance(*any_rows(hidden, attend(qkv, rate)), layer, following.qkv, self.options(family))
        layer, family = self.layers[-1]
        firsts = any_rows(hidden.index_select(0, tokens.first), attend(qkv, rate).index_select(0, tokens.first))
        first_tokens: Tensor = self.finish(*firsts, layer, self.options(family))
        return first_tokens

    def loss(self, part: Part[Unpadded]) -> Tensor:
        first_tokens = self.first_tokens(part.tokens)
        if isinstance(part.targets, Clauses):
            self.head.dropout.train(self.dropout)
            return part_loss(self.head.judge(first_tokens.float(), part.targets), part)
        rate = self.rate("classifier_dropout", "classifier_dropout_prob", "hidden_dropout_prob")
        pooled = functional.dropout(functional.linear(first_tokens, *self.pooler).tanh(), rate)
        return part_loss(functional.linear(pooled.float(), *self.classifier), part)


def any_rows(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Tells torch.compile that the number of rows varies, and nothing else does."""
    for tensor in tensors:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return tensors
