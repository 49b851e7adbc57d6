"""Hugging Face's checkpoints of the BERT family and of GPT-2."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from .. import nn
from .._formats.errors import InputError
from ._bert import BertConfig, BertForMaskedLM, BertForSequenceClassification, BertForTokenClassification, BertModel
from ._checkpoints import Checkpoint, State, load_weights
from ._gpt2 import GPT2Config, GPT2LMHeadModel, GPT2Model

BERT_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta")
_Config = TypeVar("_Config", BertConfig, GPT2Config)

# Settings that would change the results, with the only value of each that is implemented.
_FIXED = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "quantization_config": {},
    "auto_map": {},
}
_BERT_HEADS = {"none": "Model", "sequence": "SequenceClassification", "tokens": "TokenClassification"}
_BERT_HEADS |= {"masked": "MaskedLM|PreTraining"}
_DISTILBERT_SETTINGS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "seq_classif_dropout": "classifier_dropout",
}
_BERT_KEYS = {  # applied in turn
    r"^(distilbert\.|roberta\.|(?=embeddings\.|encoder\.|pooler\.|transformer\.))": "bert.",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"\.transformer\.": ".encoder.",
    r"\.q_lin\.": ".self.query.",
    r"\.k_lin\.": ".self.key.",
    r"\.v_lin\.": ".self.value.",
    r"\.out_lin\.": ".output.dense.",
    r"\.sa_layer_norm\.": ".attention.output.LayerNorm.",
    r"\.ffn\.lin1\.": ".intermediate.dense.",
    r"\.ffn\.lin2\.": ".output.dense.",
    r"\.output_layer_norm\.": ".output.LayerNorm.",
    r"^(pre_classifier|classifier\.dense)\.": "bert.pooler.dense.",
    r"^classifier\.out_proj\.": "classifier.",
    r"^(vocab_transform|lm_head\.dense)\.": "cls.predictions.transform.dense.",
    r"^(vocab_layer_norm|lm_head\.layer_norm)\.": "cls.predictions.transform.LayerNorm.",
    r"^(vocab_projector|lm_head\.decoder)\.": "cls.predictions.decoder.",
    r"^lm_head\.": "cls.predictions.",
}


def _configured(kind: type[_Config], name: str, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> _Config:
    for setting, value in _FIXED.items():
        if settings.get(setting) not in (None, value):
            raise InputError(f"{name} has the setting {setting}={settings[setting]!r}, which is not implemented")
    fields = [field.name for field in dataclasses.fields(kind)]
    if unknown := [setting for setting in overrides if setting not in fields]:
        raise TypeError(f"{kind.__name__} has no setting {unknown[0]!r}")
    try:
        return kind(**{field: settings[field] for field in fields if field in settings} | dict(overrides))
    except (TypeError, ValueError) as error:
        raise InputError(f"the settings of {name} cannot be used: {error}") from None


def _head(checkpoint: Checkpoint, head: str | None, heads: Mapping[str, str]) -> str:
    """The one asked for, or else the one that the checkpoint was saved with."""
    choices = ", ".join(map(repr, heads))
    if head is not None:
        if head not in heads:
            raise ValueError(f"head must be one of {choices}, not {head!r}")
        return head
    listed = checkpoint.config.get("architectures")
    saved = str(listed[0]) if isinstance(listed, list) and listed else "Model"
    for name, ending in heads.items():
        if re.search(f"({ending})$", saved):
            return name
    raise InputError(f"{checkpoint.name} is a {saved}, whose head is not implemented; choose a head from {choices}")


def _bert_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    settings, kind = dict(checkpoint.config), checkpoint.config["model_type"]
    if kind == "distilbert":
        settings = {"num_hidden_layers": 6} | {_DISTILBERT_SETTINGS.get(name, name): x for name, x in settings.items()}
        settings |= {"type_vocab_size": 0, "pooler_act": "relu"}
    elif kind != "bert":
        settings = {"pad_token_id": 1} | settings | {"positions_after_padding": True}
    labels = settings.pop("id2label", None)
    if isinstance(labels, dict) and labels and all(map(str.isdecimal, labels)):
        settings |= {"id2label": {int(number): name for number, name in labels.items()}, "num_labels": len(labels)}
    return settings


def _bert_state(checkpoint: Checkpoint) -> State:
    state = checkpoint.state_dict()
    if any(key.startswith("classifier.dense.") for key in state):  # RoBERTa's head pools, and its pooler lies unused
        state = {key: value for key, value in state.items() if ".pooler." not in key}
    for pattern, replacement in _BERT_KEYS.items():
        state = {re.sub(pattern, replacement, key, count=1): value for key, value in state.items()}
    return {key: value for key, value in state.items() if not key.endswith((".position_ids", ".token_type_ids"))}


def _tie(state: State, first: str, second: str) -> None:
    """A file holds a shared tensor under either name, or both."""
    if first in state or second in state:
        state[first] = state[second] = state[first if first in state else second]


def _under(state: State, *prefixes: str) -> State:
    return {key: value for key, value in state.items() if key.startswith(prefixes)}


def from_bert(
    checkpoint: Checkpoint, head: str | None = None, num_classes: int | None = None, **given: Any
) -> nn.Module:
    """A last layer starts afresh if the checkpoint has none for that head and that number of classes."""
    settings, head = _bert_settings(checkpoint), _head(checkpoint, head, _BERT_HEADS)
    given |= {} if num_classes is None else {"num_labels": num_classes}
    is_saved = bool(re.search(_BERT_HEADS[head], str(settings.get("architectures"))))
    keeps_labels = is_saved and given.get("num_labels") in (None, settings.get("num_labels", 2))
    config = _configured(BertConfig, checkpoint.name, settings | ({} if keeps_labels else {"id2label": None}), given)
    state = _bert_state(checkpoint)
    fresh: tuple[str, ...] = ()
    has_pooler = "bert.pooler.dense.weight" in state
    model: nn.Module
    if head == "none":
        if "num_labels" in given:
            raise ValueError(f"{checkpoint.name} has no classes; with num_classes, pass head='sequence' or 'tokens'")
        model = BertModel(config, has_pooler)
        state = {key.removeprefix("bert."): value for key, value in _under(state, "bert.").items()}
    elif head == "masked":
        if config.positions_after_padding and config.hidden_act != "gelu":  # RoBERTa's head has GELU regardless
            raise InputError(
                f"{checkpoint.name} has hidden_act={config.hidden_act!r}, which this head does not implement"
            )
        model = BertForMaskedLM(config)
        _tie(state, "cls.predictions.bias", "cls.predictions.decoder.bias")
        if config.tie_word_embeddings:
            _tie(state, "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight")
        state = _under(state, "bert.embeddings.", "bert.encoder.", "cls.predictions.")
    else:
        model = (BertForSequenceClassification if head == "sequence" else BertForTokenClassification)(config)
        pools = head == "sequence" and config.classifier_pooling == "cls"
        fresh = ("classifier.",) * (not keeps_labels) + ("bert.pooler.",) * (not has_pooler and not is_saved)
        state = _under(state, "bert.embeddings.", "bert.encoder.", "classifier.", *["bert.pooler."] * pools)
    load_weights(model, state, checkpoint.name, fresh)
    return model


def from_gpt2(checkpoint: Checkpoint, head: str | None = None, **given: Any) -> nn.Module:
    head = _head(checkpoint, head, {"language": "LMHeadModel|DoubleHeadsModel", "none": "Model"})
    config = _configured(GPT2Config, checkpoint.name, checkpoint.config, given)
    state = {
        key if key.startswith(("transformer.", "lm_head.", "score.", "multiple_")) else f"transformer.{key}": value
        for key, value in checkpoint.state_dict().items()
        if not key.endswith((".attn.bias", ".attn.masked_bias"))  # the causal mask, in old files
    }
    if config.tie_word_embeddings:
        _tie(state, "transformer.wte.weight", "lm_head.weight")
    model: nn.Module
    if head == "none":
        model = GPT2Model(config)
        state = {key.removeprefix("transformer."): value for key, value in _under(state, "transformer.").items()}
    else:
        model, state = GPT2LMHeadModel(config), _under(state, "transformer.", "lm_head.")
    load_weights(model, state, checkpoint.name)
    return model
