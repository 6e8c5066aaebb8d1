"""The models with a pretrained encoder, rewritten for speed.

Tokens are unpadded, queries, keys and values come from one product, weights and activations are in the working
precision, and the last layer's output and feed-forward run on first tokens alone. All that lies between two
attentions is one function, so that torch.compile fuses the whole of it and compiles it only once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from batching import table_rows
from bench.arrangements import Arrangement
from bench.baselines.layouts import fast_dropout
from bench.baselines.packing import Unpadded, attention
from bench.baselines.products import onednn_linear, prepacked, product
from pointer import PointerHead, Pointing
from schema import HeadConfig, PointerShape, WholeSample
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
    onednn: bool


def linear(rows: Tensor, affine: Affine, options: Options) -> Tensor:
    if not options.onednn:
        return functional.linear(rows, *affine)
    return product(rows, *affine) if affine[0].is_mkldnn else onednn_linear(rows, *affine)


def normalise(rows: Tensor, norm: Affine, options: Options) -> Tensor:
    return functional.layer_norm(rows, norm[0].shape, *norm, options.epsilon)


def begin(
    words: Tensor, positions: Tensor, kinds: Tensor, norm: Affine, mapping: Affine | None, qkv: Affine, options: Options
) -> tuple[Tensor, Tensor]:
    """From the embeddings to the first layer's queries, keys and values."""
    hidden = fast_dropout(normalise(words + positions + kinds, norm, options), options.dropout)
    hidden = linear(hidden, mapping, options) if mapping else hidden
    return hidden, linear(hidden, qkv, options)


def finish(hidden: Tensor, attended: Tensor, layer: Layer, options: Options) -> Tensor:
    projected = fast_dropout(linear(attended, layer.output, options), options.dropout)
    hidden = normalise(hidden + projected, layer.attention_norm, options)
    inner = functional.gelu(linear(hidden, layer.up, options), approximate=options.gelu)
    fed = fast_dropout(linear(inner, layer.down, options), options.final_dropout)
    return normalise(hidden + fed, layer.norm, options)


def advance(hidden: Tensor, attended: Tensor, layer: Layer, qkv: Affine, options: Options) -> tuple[Tensor, Tensor]:
    """From one layer's attention to the next one's queries, keys and values."""
    hidden = finish(hidden, attended, layer, options)
    return hidden, linear(hidden, qkv, options)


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
        self,
        arrangement: Arrangement,
        encoder: dict[str, Any],
        config: HeadConfig | None,
        weights: dict[str, Tensor],
        device: torch.device,
        frozen: bool = False,
        pointers: PointerShape | None = None,
    ) -> None:
        """Without `config` or `pointers`, the task is direction. A `frozen` model only predicts."""
        self.encoder, self.cudnn, self.onednn = encoder, arrangement.cudnn, arrangement.onednn
        self.dtype = torch.bfloat16 if arrangement.precision == "bf16" else torch.float32
        self.parameters: dict[Names, nn.Parameter] = {}
        self.dropout = not frozen
        family = self.encoder["model_type"]
        base = "encoder" if config or pointers else family

        def take(*names: str, dtype: torch.dtype = self.dtype) -> Tensor:
            if names not in self.parameters:
                self.parameters[names] = nn.Parameter(torch.cat([weights[name] for name in names]).to(device, dtype))
            return self.parameters[names]

        @cache
        def affine(*modules: str) -> Affine:
            weight, bias = (take(*(f"{each}.{kind}" for each in modules)) for kind in ("weight", "bias"))
            # torch.compile cannot take a prepacked tensor.
            fixed = frozen and self.onednn and not arrangement.compiled and weight.dim() == 2
            return prepacked(weight) if fixed else weight, bias

        def layer(prefix: str, family: str) -> tuple[Layer, str]:
            projections, *others = (f"{prefix}.{module}" for module in MODULES[family])
            qkv = affine(*(f"{projections}.{part}" for part in ("query", "key", "value")))
            return Layer(qkv, *map(affine, others)), family

        tables = ("word", "position", "token_type")
        self.tables = [take(f"{base}.embeddings.{table}_embeddings.weight") for table in tables]
        self.norm = affine(f"{base}.embeddings.LayerNorm")
        self.mapping = affine(f"{base}.encoder.embedding_hidden_mapping_in") if family == "albert" else None
        self.layers = [layer(f"{base}.{prefix}", family) for prefix in layer_prefixes(self.encoder)]
        if config:
            if config.context == "joint":
                config = replace(config, context="attention")
            else:
                self.layers.append(layer("task_layer", "bert"))
            self.head = ProjectedHead(config, self.encoder["hidden_size"]).to(device)
            self.parameters |= {(name,): tensor for name, tensor in self.head.named_parameters()}
        elif pointers:
            self.pointers = PointerHead(pointers, self.encoder["hidden_size"]).to(device)
            self.parameters |= {(name,): tensor for name, tensor in self.pointers.named_parameters()}
        else:
            pooler = "bert.pooler.dense" if family == "bert" else "albert.pooler"
            self.pooler = take(f"{pooler}.weight"), take(f"{pooler}.bias")
            self.classifier = tuple(take(f"classifier.{kind}", dtype=torch.float32) for kind in ("weight", "bias"))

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
        return Options(self.encoder.get("layer_norm_eps", 1e-12), gelu, rate, rate * (family == "bert"), self.onednn)

    def encode(self, tokens: Unpadded) -> Tensor:
        """Each sequence's first token, or every token if they are to be pooled."""
        attend = attention(tokens, self.encoder["num_attention_heads"], self.dtype, self.cudnn)
        rate = self.rate("attention_probs_dropout_prob")
        words, positions, kinds = self.tables
        embedded = any_rows(functional.embedding(tokens.ids, words), functional.embedding(tokens.positions, positions))
        types = self.encoder["type_vocab_size"]
        # On CUDA, the gradient of plain indexing would add the many equal indexes one after another.
        segments = tokens.segments
        kinds = kinds[0] if segments is None else any_rows(functional.embedding(segments % types, kinds))[0]
        first_qkv = self.layers[0][0].qkv
        hidden, qkv = self.begin(*embedded, kinds, self.norm, self.mapping, first_qkv, self.options("bert"))
        for (layer, family), (following, _) in zip(self.layers, self.layers[1:], strict=False):
            hidden, qkv = self.advance(*any_rows(hidden, attend(qkv, rate)), layer, following.qkv, self.options(family))
        layer, family = self.layers[-1]
        wanted = [hidden, attend(qkv, rate)]
        if tokens.pooled_row is None:
            wanted = [rows.index_select(0, tokens.first) for rows in wanted]
        encoded: Tensor = self.finish(*any_rows(*wanted), layer, self.options(family))
        return encoded

    def loss(self, part: Part[Unpadded]) -> Tensor:
        encoded = self.encode(part.tokens)
        if isinstance(part.targets, Clauses):
            self.head.dropout.train(self.dropout)
            encoded, rows = encoded.float(), part.tokens.pooled_row
            if rows is not None:
                sums = encoded.new_zeros(part.targets.head.rows + 1, encoded.shape[1]).index_add_(0, rows, encoded)
                counts = encoded.new_zeros(len(sums)).index_add_(0, rows, encoded.new_ones(len(rows)))
                encoded = sums / counts.clamp_min(1).unsqueeze(1)
            return part_loss(self.head.judge(encoded, part.targets), part)
        rate = self.rate("classifier_dropout", "classifier_dropout_prob", "hidden_dropout_prob")
        if isinstance(part.targets, Pointing):
            return part_loss(self.pointers.loss(fast_dropout(encoded, rate), part.targets), part)
        pooled = functional.dropout(functional.linear(encoded, *self.pooler).tanh(), rate)
        return part_loss(functional.linear(pooled.float(), *self.classifier), part)


def pool_clauses(part: Part[Unpadded], samples: list[WholeSample], config: HeadConfig) -> None:
    """Makes a part of whole documents say which clause each token is of. The marks go to a spare row."""
    tokens, clauses = part.tokens, part.targets
    assert isinstance(clauses, Clauses)
    tokens.segments, tokens.pooled_row = torch.zeros_like(tokens.ids), torch.full_like(tokens.ids, clauses.head.rows)
    for sample, first, rows in zip(samples, tokens.first.tolist(), table_rows([*samples], config), strict=False):
        tokens.segments[first : first + len(sample.whole)] = torch.tensor(sample.segments)
        for span, row in zip(sample.spans, rows, strict=True):
            tokens.pooled_row[first:][span] = row
        # An emotion that is a cause too has two rows and one sum.
        clauses.source[rows] = tokens.pooled_row[first:][sample.starts]


def any_rows(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Tells torch.compile that the number of rows varies, and nothing else does."""
    for tensor in tensors:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return tensors
