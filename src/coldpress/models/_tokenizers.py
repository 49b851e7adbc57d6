"""A pretrained model's tokenizer, through the `tokenizers` library."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .._formats.errors import InputError
from .._formats.extras import required
from ._checkpoints import Checkpoint, open_checkpoint

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_WORD_PIECE = {"unk": "[UNK]", "sep": "[SEP]", "cls": "[CLS]", "pad": "[PAD]", "mask": "[MASK]"}
_ROBERTA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}
_GPT2 = {"eos": "<|endoftext|>"}
_KNOWN_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "GPT2Tokenizer", "RobertaTokenizer")


def _special_tokens(settings: dict[str, Any], usual: dict[str, str]) -> dict[str, str]:
    given = {role: settings.get(f"{role}_token") or token for role, token in usual.items()}
    return {role: token["content"] if isinstance(token, dict) else token for role, token in given.items()}


def _from_vocabulary(library: Any, checkpoint: Checkpoint) -> Tokenizer:
    settings = checkpoint.json("special_tokens_map.json") | checkpoint.json("tokenizer_config.json")
    if (kind := str(settings.get("tokenizer_class") or _KNOWN_CLASSES[0])).removesuffix("Fast") not in _KNOWN_CLASSES:
        raise InputError(f"{checkpoint.name} has no tokenizer.json, and its {kind} is not implemented")
    if words := checkpoint.file("vocab.txt"):
        special = _special_tokens(settings, _WORD_PIECE)
        tokenizer = library.Tokenizer(library.models.WordPiece.from_file(str(words), unk_token=special["unk"]))
        tokenizer.normalizer = library.normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
        )
        tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = library.decoders.WordPiece()
        outer = [(special[role], tokenizer.token_to_id(special[role])) for role in ("sep", "cls")]
        tokenizer.post_processor = library.processors.BertProcessing(*outer)
    elif (pieces := checkpoint.file("vocab.json")) and (merges := checkpoint.file("merges.txt")):
        is_roberta = checkpoint.config.get("model_type") == "roberta" or kind.startswith("Roberta")
        special, spaced = _special_tokens(settings, _ROBERTA if is_roberta else _GPT2), settings.get("add_prefix_space")
        tokenizer = library.Tokenizer(library.models.BPE.from_file(str(pieces), str(merges)))
        tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=bool(spaced))
        tokenizer.decoder = library.decoders.ByteLevel()
        if is_roberta:
            outer = [(special[role], tokenizer.token_to_id(special[role])) for role in ("eos", "bos")]
            tokenizer.post_processor = library.processors.RobertaProcessing(*outer, add_prefix_space=bool(spaced))
    else:
        raise InputError(f"{checkpoint.name} has no tokenizer.json, no vocab.txt, and no vocab.json with merges.txt")
    tokenizer.add_special_tokens(
        [
            library.AddedToken(token, lstrip=token == _ROBERTA["mask"], special=True)
            for token in special.values()
            if tokenizer.token_to_id(token) is not None
        ]
    )
    added = checkpoint.json("added_tokens.json")
    tokenizer.add_tokens(sorted(added, key=added.__getitem__))
    return tokenizer


def tokenizer_of(checkpoint: Checkpoint) -> Tokenizer:
    library = required("tokenizers", "hub")
    try:
        whole = checkpoint.file("tokenizer.json")
        tokenizer = library.Tokenizer.from_file(str(whole)) if whole else _from_vocabulary(library, checkpoint)
    except InputError:
        raise
    except Exception as error:  # the library raises the base class
        raise InputError(f"the tokenizer of {checkpoint.name} cannot be read: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def load_tokenizer(name_or_folder: str | os.PathLike[str]) -> Tokenizer:
    """A `tokenizers.Tokenizer`, from tokenizer.json, vocab.txt, or vocab.json with merges.txt.

    It neither pads nor cuts until you call its `enable_padding` or `enable_truncation`.
    """
    return tokenizer_of(open_checkpoint(name_or_folder))
