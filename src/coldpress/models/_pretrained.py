"""A pretrained model from its name alone."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .. import nn
from .._formats.errors import InputError
from . import _vision
from ._checkpoints import open_checkpoint
from ._text_checkpoints import BERT_TYPES, from_bert, from_gpt2

# By config.json's `model_type`: a function of a `Checkpoint` and the caller's overrides.
_LOADERS: dict[str, Callable[..., nn.Module]] = {
    **dict.fromkeys(BERT_TYPES, from_bert),
    "gpt2": from_gpt2,
    "resnet": _vision.from_transformers_resnet,
}


def from_pretrained(name_or_path: str | os.PathLike[str], **overrides: Any) -> nn.Module:
    """The model with its weights, in evaluation mode.

    Give a Hugging Face name, a folder, a file of weights, or a builder's name for torchvision's weights. `overrides` go
    to the model; with another `num_classes` than the file's, the last layer starts afresh.
    """
    if name_or_path in _vision.list_models() and not os.path.exists(name_or_path):
        return _vision.from_torchvision(str(name_or_path), **overrides).eval()
    checkpoint = open_checkpoint(name_or_path)
    kind = checkpoint.config.get("model_type")
    if kind in (None, "timm_wrapper"):
        return _vision.from_checkpoint(checkpoint, **overrides).eval()
    if not isinstance(kind, str) or kind not in _LOADERS:
        raise InputError(
            f"{checkpoint.name} is a model of type {kind!r}, and only {', '.join(sorted(_LOADERS))} are built in. "
            "`coldpress.load_model` opens any model's ONNX file"
        )
    return _LOADERS[kind](checkpoint, **overrides).eval()
