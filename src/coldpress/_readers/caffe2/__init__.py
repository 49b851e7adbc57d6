"""Caffe2: a `predict_net.pb` and an `init_net.pb`."""

from __future__ import annotations

import re

from ..files import BYTES, Format, Kind, Source, fields

_TEXT = re.compile(r'^\s*op\s*\{[^{}]*?\btype:\s*"(\w+)"', re.M)
_OPERATOR, _OUTPUT, _TYPE = 2, 2, 4


def _type(operator: memoryview) -> str:
    parts = {field.number: field for field in fields(operator, 4096)}
    if not {_OUTPUT, _TYPE} <= parts.keys() or any(field.wire != BYTES for n, field in parts.items() if n <= 5):
        return ""
    return bytes(parts[_TYPE].value[:100]).decode(errors="replace")


def _recognise(source: Source) -> Kind | None:
    types = _TEXT.findall(source.opening) or [
        _type(field.value) for field in source.fields if (field.number, field.wire) == (_OPERATOR, BYTES)
    ]
    if not types or not types[0].isidentifier():
        return None
    return "weights" if all(name.endswith("Fill") for name in types if name) else "model"


FORMAT = Format(
    "Caffe2",
    _recognise,
    ("_net.pb", "_net.pbtxt", "_init.pb"),
    lambda path: [path.name.replace("predict", "init"), f"{path.stem}_init.pb", "init_net.pb", "*init*.pb"],
    lambda path: [path.name.replace("init", "predict"), path.name.replace("_init", ""), "*predict*.pb*"],
)
