"""GPT-2 (Radford and others, 2019), with Hugging Face's names and state-dict keys."""

from __future__ import annotations

import dataclasses

from .. import nn
from .._core.tensor import Tensor
from .._ops.creation import arange, empty, zeros
from .._ops.joining import cat
from ._language_models import LanguageModel, State
from ._transformers import activation, by_head, check_numbers, check_tokens, initialise


@dataclasses.dataclass(frozen=True)
class GPT2Config:
    """The defaults are those of the smallest GPT-2."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    activation_function: str = "gelu_new"
    resid_pdrop: float = 0.1
    embd_pdrop: float = 0.1
    attn_pdrop: float = 0.1
    layer_norm_epsilon: float = 1e-5
    initializer_range: float = 0.02
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    bos_token_id: int | None = 50256
    eos_token_id: int | None = 50256

    def __post_init__(self) -> None:
        check_numbers(self, "bos_token_id", "eos_token_id")
        activation("activation_function", self.activation_function)
        if self.n_embd % self.n_head:
            raise ValueError(f"n_head ({self.n_head}) must divide n_embd ({self.n_embd})")


class _Projection(nn.Module):
    """A linear layer whose weight is (inputs, outputs)."""

    def __init__(self, inputs: int, outputs: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.normal_(empty(inputs, outputs), std=std))
        self.bias = nn.Parameter(zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight.t(), self.bias)


class _Block(nn.Module):
    def __init__(self, config: GPT2Config, depth: int) -> None:
        super().__init__()
        self.config, size, std = config, config.n_embd, config.initializer_range
        inner, closing = config.n_inner or 4 * size, std / (2 * config.n_layer) ** 0.5
        self.scale = (size // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
        self.scale /= depth if config.scale_attn_by_inverse_layer_idx else 1
        self.ln_1 = nn.LayerNorm(size, config.layer_norm_epsilon)
        self.attn = nn.ModuleDict(
            {"c_attn": _Projection(size, 3 * size, std), "c_proj": _Projection(size, size, closing)}
        )
        self.ln_2 = nn.LayerNorm(size, config.layer_norm_epsilon)
        self.mlp = nn.ModuleDict({"c_fc": _Projection(size, inner, std), "c_proj": _Projection(inner, size, closing)})
        self.attn_dropout, self.dropout = nn.Dropout(config.attn_pdrop), nn.Dropout(config.resid_pdrop)

    def forward(self, x: Tensor, mask: Tensor | None, past: State) -> tuple[Tensor, State]:
        query, key, value = (
            by_head(part, self.config.n_head) for part in self.attn["c_attn"](self.ln_1(x)).chunk(3, 2)
        )
        if past:
            key, value = cat([past[0], key], 2), cat([past[1], value], 2)
        mixed = nn.functional.scaled_dot_product_attention(
            query, key, value, mask, self.attn_dropout.p * self.training, is_causal=mask is None, scale=self.scale
        )
        x = x + self.dropout(self.attn["c_proj"](mixed.transpose(1, 2).flatten(2)))
        inner = activation("activation_function", self.config.activation_function)(self.mlp["c_fc"](self.ln_2(x)))
        return x + self.dropout(self.mlp["c_proj"](inner)), (key, value)


class GPT2Model(nn.Module):
    """From (N, L) tokens to (N, L, n_embd) features. `attention_mask` is 0 for padding, at either end."""

    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.config, self.drop = config, nn.Dropout(config.embd_pdrop)
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = nn.ModuleList(_Block(config, depth + 1) for depth in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        initialise(self, config.initializer_range)

    def read(self, input_ids: Tensor, cache: State = (), attention_mask: Tensor | None = None) -> tuple[Tensor, State]:
        """Features for tokens that follow those in `cache`, and the cache with them. The mask covers both.

        A cache holds each layer's keys and then its values, each (N, n_head, tokens, n_embd / n_head).
        """
        past = cache[0].shape[2] if cache else 0
        check_tokens(input_ids, self.config.n_positions, past)
        places = arange(past + input_ids.shape[1], device=input_ids.device)
        positions = places[past:]
        mask = places <= positions.unsqueeze(1) if cache or attention_mask is not None else None
        if attention_mask is not None:
            real = attention_mask != 0
            mask, positions = real[:, None, None] & mask, (real.cumsum(1) - 1).clamp(min=0)[:, past:]
        x, after = self.drop(self.wte(input_ids) + self.wpe(positions)), []
        for number, block in enumerate(self.h):
            x, kept = block(x, mask, cache[2 * number : 2 * number + 2])
            after += kept
        return self.ln_f(x), tuple(after)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        return self.read(input_ids, (), attention_mask)[0]


class GPT2LMHeadModel(LanguageModel):
    """GPT-2 as a `LanguageModel`, whose state is its key-value cache."""

    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.config, self.context, self.transformer = config, config.n_positions, GPT2Model(config)
        tied = config.tie_word_embeddings
        self.lm_head = nn.Linear(config.n_embd, 1 if tied else config.vocab_size, bias=False)
        initialise(self.lm_head, config.initializer_range)
        if tied:
            self.lm_head.weight, self.lm_head.out_features = self.transformer.wte.weight, config.vocab_size

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        return self.lm_head(self.transformer(input_ids, attention_mask))

    def step(self, tokens: Tensor, state: State = (), attention_mask: Tensor | None = None) -> tuple[Tensor, State]:
        features, cache = self.transformer.read(tokens, state, attention_mask)
        return self.lm_head(features[:, -1]), cache
