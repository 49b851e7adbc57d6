"""PaddlePaddle: a `.pdmodel` or a `.json`, and a `.pdiparams` file."""

from __future__ import annotations

import re

from ..files import BYTES, VARINT, Format, Kind, Source, fields

_JSON = re.compile(r'\s*\{.*?"magic"\s*:\s*"pir"', re.S)
# Two versions and no levels, all zero; then the length of a description that begins with a type.
_TENSOR = re.compile(rb"\0{16}.\0\0\0\x08", re.S)
_BLOCK_START = b"\x08\x00\x10"  # it is number 0, and has a parent


def _recognise(source: Source) -> Kind | None:
    if _TENSOR.match(source.head):
        return "weights"
    if _JSON.match(source.opening[:4096]):
        return "model"
    block = next((field.value for field in source.fields[:1] if (field.number, field.wire) == (1, BYTES)), b"")
    start = [(field.number, field.wire) for field in fields(block, 3)]
    return "model" if block[:3] == _BLOCK_START and start == [(1, VARINT), (2, VARINT), (3, BYTES)] else None


FORMAT = Format(
    "PaddlePaddle",
    _recognise,
    (".pdmodel", ".pdiparams", "__model__", "__params__"),
    lambda path: [f"{path.stem}.pdiparams", "__params__", "params", "*.pdiparams"],
    lambda path: [f"{path.stem}.json", f"{path.stem}.pdmodel", "__model__", "model", "*.pdmodel"],
)
