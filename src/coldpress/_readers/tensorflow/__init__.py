"""TensorFlow's GraphDef and SavedModel, in binary or text, and the checkpoints that hold their variables."""

from __future__ import annotations

import re
from pathlib import Path

from ..files import BYTES, VARINT, Format, Kind, Source, fields

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_TEXT = re.compile(r"(?:\s*#.*\n)*\s*(?:(node)|(saved_model_schema_version|meta_graphs)|(meta_info_def))\s*[:{]")
_MESSAGES = ("GraphDef", "SavedModel", "MetaGraphDef")


def message_in(source: Source) -> str | None:
    """Which of TensorFlow's messages a file holds, if any."""
    if match := _TEXT.match(source.opening):
        return _MESSAGES[(match.lastindex or 1) - 1]
    outer = fields(source.head, 2)
    if len(outer) == 2 and outer[0][:3] == (1, VARINT, 1) and outer[1][:2] == (2, BYTES):
        return "SavedModel" if [each[:2] for each in fields(outer[1].value, 1)] == [(1, BYTES)] else None
    if not outer or outer[0][:2] != (1, BYTES):
        return None
    inner = fields(outer[0].value, 2)
    if [each[:2] for each in inner] == [(1, BYTES), (2, BYTES)] and re.fullmatch(rb"\w+", bytes(inner[1].value)):
        return "GraphDef"
    if inner and inner[0][:2] == (2, BYTES) and [each[:2] for each in fields(inner[0].value, 1)] == [(1, BYTES)]:
        return "MetaGraphDef"
    return None


def _recognise(source: Source) -> Kind | None:
    if source.is_folder:
        return "model" if any((source.path / name).is_file() for name in SAVED_MODEL_FILES) else None
    if source.path.suffix == ".index" and source.head.startswith(b"\0\0"):
        return "weights"
    return "model" if message_in(source) else None


def _weights_beside(path: Path) -> list[str]:
    return [f"{path.stem}.index"] if path.suffix == ".meta" else []


FORMAT = Format(
    "TensorFlow",
    _recognise,
    suffixes=(".pbtxt", ".meta", ".index"),
    weights_beside=_weights_beside,
    model_beside=lambda path: [f"{path.stem}.meta"],
)
