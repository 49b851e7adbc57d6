"""Starting from a pretrained model. The run then holds its settings and its tokenizer, and needs no hub."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import models, nn
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.extras import required
from ...models._checkpoints import open_checkpoint
from ...models._text_checkpoints import BERT_TYPES, from_bert, from_gpt2
from ...models._tokenizers import tokenizer_of
from ..run_folders import TOKENIZER, is_run
from ..task import Array, Record
from .sequences import FREE_AXES, Sequences, tensor_of

_AT_ONCE = 1000  # an encoding takes far more memory than its numbers


def _valid(text: str) -> str:
    """A command line's stray bytes become lone surrogates, which the tokenizer refuses."""
    return text.encode("utf-8", "replace").decode()


class Pieces:
    """A pretrained tokenizer, with the settings of its model."""

    banned: Sequence[int] = ()

    def __init__(self, tokenizer: Any, config: Any) -> None:
        if tokenizer.get_vocab_size() > config.vocab_size:
            raise InputError(
                f"the tokenizer has {tokenizer.get_vocab_size():,} tokens, and its model {config.vocab_size:,}"
            )
        self.tokenizer, self.config = tokenizer, config

    @classmethod
    def restore(cls, stored: bytes, config: Any) -> Pieces:
        library = required("tokenizers", "hub")
        try:
            tokenizer = library.Tokenizer.from_buffer(stored)
        except Exception as error:  # the library raises the base class
            raise InputError(f"the run's {TOKENIZER} is damaged: {error}") from None
        return cls(tokenizer, config)

    def __len__(self) -> int:
        return self.config.vocab_size

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER: self.tokenizer.to_str().encode()}

    def sizes(self) -> Record:
        return dataclasses.asdict(self.config)

    def encodings(self, texts: Sequence[str], most: int) -> Iterator[Any]:
        """With the special tokens, and cut so that those stay."""
        for start in range(0, len(texts), _AT_ONCE):
            self.tokenizer.enable_truncation(most)
            try:
                batch = self.tokenizer.encode_batch(
                    [_valid(text[: 100 * most]) for text in texts[start : start + _AT_ONCE]]
                )
            finally:
                self.tokenizer.no_truncation()
            yield from batch

    def inputs(self, sequences: Sequences, indices: Array) -> tuple[Tensor, Tensor]:
        width = min(sequences.width(indices), self.config.max_length)
        padded = sequences.padded(indices, self.config.pad_token_id, width)
        return tensor_of(padded), tensor_of(sequences.places(indices, width)[0])

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        inputs = self.inputs(Sequences.of([[2] * 8] * 2), np.arange(2))
        return inputs, {"input_ids": FREE_AXES, "attention_mask": FREE_AXES}

    @property
    def end(self) -> int | None:
        known = self.config.eos_token_id is not None and self.config.eos_token_id < len(self)
        return self.config.eos_token_id if known else None

    @property
    def start(self) -> int:
        return 0 if self.end is None else self.end

    def encode(self, text: str) -> Array:
        parts, start = [np.zeros(0, np.int32)], 0
        while start < len(text):
            stop = start + 100 * _AT_ONCE
            stop = stop if stop >= len(text) else max(text.rfind(" ", start + 1, stop), stop - _AT_ONCE)
            parts.append(
                np.array(self.tokenizer.encode(_valid(text[start:stop]), add_special_tokens=False).ids, np.int32)
            )
            start = stop
        return np.concatenate(parts)

    def decode(self, numbers: Sequence[int]) -> str:
        return self.tokenizer.decode(numbers)

    def unknown(self, text: str) -> str:
        return ""


def _opened(name: str, kinds: Sequence[str], example: str) -> Any:
    if is_run(name):
        raise InputError(
            f"{name} is a run, and starting from one is not implemented for text; --resume goes on with it"
        )
    checkpoint = open_checkpoint(name)
    if (kind := checkpoint.config.get("model_type")) not in kinds:
        found = f"is a model of type {kind!r}" if kind else "has no config.json with a model_type"
        raise InputError(f"{name} {found}; this needs one of type {' or '.join(kinds)}, such as {example}")
    return checkpoint


def bert(name: str, head: str, classes: Sequence[str]) -> tuple[nn.Module, Pieces]:
    """With a new last layer, since classes that are as many as the checkpoint's need not be the same."""
    checkpoint = _opened(name, BERT_TYPES, "sentence-transformers/all-MiniLM-L6-v2")
    tokenizer = tokenizer_of(checkpoint)
    model: Any = from_bert(checkpoint, head, len(classes), classifier_pooling="mean", id2label=None)
    nn.init.zeros_(model.classifier.weight)
    nn.init.zeros_(model.classifier.bias)
    model.bert.embeddings.word_embeddings.requires_grad_(False)  # most of the weights, and each is seldom used
    return model, Pieces(tokenizer, model.config)


def gpt2(name: str) -> tuple[models.GPT2LMHeadModel, Pieces]:
    checkpoint = _opened(name, ["gpt2"], "distilbert/distilgpt2")
    tokenizer = tokenizer_of(checkpoint)
    model: Any = from_gpt2(checkpoint, "language")
    return model.eval(), Pieces(tokenizer, model.config)


def bert_groups(model: Any, lr: float) -> list[dict[str, Any]]:
    """The new layer has further to go than the pretrained ones."""
    body = [each for each in model.bert.parameters() if each.requires_grad]
    return [{"params": body, "lr": lr}, {"params": list(model.classifier.parameters()), "lr": 20 * lr}]


def bert_rate(config: models.BertConfig) -> float:
    """1e-4 for MiniLM, and the usual 3e-5 or so for BERT-base."""
    return float(f"{min(1e-4 * (384 / config.hidden_size) ** 1.5, 1e-3):.1g}")
