"""BERT (Devlin and others, 2019), with Hugging Face's names and state-dict keys.

RoBERTa and DistilBERT are the same network with a few other settings; `_text_checkpoints` renames their weights.
"""

from __future__ import annotations

import dataclasses

from .. import nn
from .._core.tensor import Tensor
from .._ops.creation import arange, zeros
from ._transformers import activation, by_head, check_numbers, check_tokens, initialise


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The defaults are BERT-base's. The last three settings are not Hugging Face's."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    pad_token_id: int = 0
    classifier_dropout: float | None = None
    tie_word_embeddings: bool = True
    num_labels: int = 2
    id2label: dict[int, str] | None = dataclasses.field(default=None, hash=False)
    classifier_pooling: str = "cls"  # or "mean", of the tokens that are not padding
    pooler_act: str = "tanh"  # DistilBERT's is "relu"
    positions_after_padding: bool = False  # RoBERTa counts them from `pad_token_id + 1`

    def __post_init__(self) -> None:
        check_numbers(self, "type_vocab_size", "pad_token_id")
        activation("hidden_act", self.hidden_act)
        activation("pooler_act", self.pooler_act)
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"num_attention_heads ({self.num_attention_heads}) must divide {self.hidden_size}")
        if self.classifier_pooling not in ("cls", "mean"):
            raise ValueError(f"classifier_pooling must be 'cls' or 'mean', not {self.classifier_pooling!r}")

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self.positions_after_padding * (self.pad_token_id + 1)


class _Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config, size = config, config.hidden_size
        self.word_embeddings = nn.Embedding(config.vocab_size, size, config.pad_token_id)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, size)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, size) if config.type_vocab_size else None
        self.LayerNorm, self.dropout = nn.LayerNorm(size, config.layer_norm_eps), nn.Dropout(config.hidden_dropout_prob)

    def forward(self, input_ids: Tensor, token_type_ids: Tensor | None) -> Tensor:
        if self.config.positions_after_padding:
            real = input_ids != self.config.pad_token_id
            positions = real.cumsum(1) * real + self.config.pad_token_id
        else:
            positions = arange(input_ids.shape[1], device=input_ids.device)
        x, types = self.word_embeddings(input_ids), self.token_type_embeddings
        if types is not None:
            x = x + (types.weight[0] if token_type_ids is None else types(token_type_ids))
        elif token_type_ids is not None:
            raise ValueError("this model has no token types, so it takes no token_type_ids")
        return self.dropout(self.LayerNorm(x + self.position_embeddings(positions)))


class _SelfAttention(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.heads, self.dropout = config.num_attention_heads, nn.Dropout(config.attention_probs_dropout_prob)
        self.query, self.key, self.value = (nn.Linear(config.hidden_size, config.hidden_size) for _ in range(3))

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = (by_head(layer(x), self.heads) for layer in (self.query, self.key, self.value))
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, mask, self.dropout.p * self.training)
        return mixed.transpose(1, 2).flatten(2)


class _Output(nn.Module):
    def __init__(self, config: BertConfig, inputs: int) -> None:
        super().__init__()
        self.dense, self.dropout = nn.Linear(inputs, config.hidden_size), nn.Dropout(config.hidden_dropout_prob)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(x)) + residual)


class _Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, act: str) -> None:
        super().__init__()
        self.dense, self.act = nn.Linear(inputs, outputs), act

    def forward(self, x: Tensor) -> Tensor:
        return activation("the activation", self.act)(self.dense(x))


class _Layer(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.attention = nn.ModuleDict({"self": _SelfAttention(config), "output": _Output(config, config.hidden_size)})
        self.intermediate = _Dense(config.hidden_size, config.intermediate_size, config.hidden_act)
        self.output = _Output(config, config.intermediate_size)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = self.attention["output"](self.attention["self"](x, mask), x)
        return self.output(self.intermediate(x), x)


class _Pooler(_Dense):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:, 0])


class BertModel(nn.Module):
    """From (N, L) tokens to (N, L, hidden_size) features. `attention_mask` is 0 for padding, which comes last.

    `pooler` takes those features to Hugging Face's `pooler_output`.
    """

    def __init__(self, config: BertConfig, add_pooling_layer: bool = True) -> None:
        super().__init__()
        self.config, self.embeddings = config, _Embeddings(config)
        self.encoder = nn.ModuleDict({"layer": nn.ModuleList(_Layer(config) for _ in range(config.num_hidden_layers))})
        self.pooler = _Pooler(config.hidden_size, config.hidden_size, config.pooler_act) if add_pooling_layer else None
        initialise(self, config.initializer_range)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        check_tokens(input_ids, self.config.max_length)
        mask = None if attention_mask is None else (attention_mask != 0)[:, None, None]
        x = self.embeddings(input_ids, token_type_ids)
        for layer in self.encoder["layer"].children():
            x = layer(x, mask)
        return x


class _Labelling(nn.Module):
    def __init__(self, config: BertConfig, pools: bool) -> None:
        super().__init__()
        self.config, self.bert, rate = config, BertModel(config, pools), config.classifier_dropout
        self.dropout = nn.Dropout(config.hidden_dropout_prob if rate is None else rate)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        initialise(self.classifier, config.initializer_range)


class BertForSequenceClassification(_Labelling):
    """From what `BertModel` takes to (N, num_labels) logits."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, config.classifier_pooling == "cls")

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        x = self.bert(input_ids, attention_mask, token_type_ids)
        if self.bert.pooler is not None:
            pooled = self.bert.pooler(x)
        elif attention_mask is None:
            pooled = x.mean(1)
        else:
            real = (attention_mask != 0).unsqueeze(2)
            pooled = (x * real).sum(1) / real.sum(1).clamp(min=1)
        return self.classifier(self.dropout(pooled))


class BertForTokenClassification(_Labelling):
    """From what `BertModel` takes to (N, L, num_labels) logits."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, False)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        return self.classifier(self.dropout(self.bert(input_ids, attention_mask, token_type_ids)))


class _Transform(_Dense):
    def __init__(self, config: BertConfig) -> None:
        super().__init__(config.hidden_size, config.hidden_size, config.hidden_act)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, x: Tensor) -> Tensor:
        return self.LayerNorm(super().forward(x))


class _Predictions(nn.Module):
    def __init__(self, config: BertConfig, words: nn.Embedding) -> None:
        super().__init__()
        self.transform, self.decoder = _Transform(config), nn.Linear(config.hidden_size, config.vocab_size)
        initialise(self, config.initializer_range)
        self.bias = self.decoder.bias = nn.Parameter(zeros(config.vocab_size))
        if config.tie_word_embeddings:
            self.decoder.weight = words.weight

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.transform(x))


class BertForMaskedLM(nn.Module):
    """From what `BertModel` takes to (N, L, vocab_size) logits for the token that belongs in each place."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config, self.bert = config, BertModel(config, add_pooling_layer=False)
        self.cls = nn.ModuleDict({"predictions": _Predictions(config, self.bert.embeddings.word_embeddings)})

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        return self.cls["predictions"](self.bert(input_ids, attention_mask, token_type_ids))
