"""ONNX."""

from __future__ import annotations

from ..files import BYTES, VARINT, Format, Kind, Source, fields

_MAX_IR_VERSION = 100


def _recognise(source: Source) -> Kind | None:
    """A model starts with the version of the format, and its graph is field 7."""
    found = source.fields
    if not found or found[0][:2] != (1, VARINT) or not 0 < found[0].value <= _MAX_IR_VERSION:
        return None
    graphs = [each for each in found if each[:2] == (7, BYTES)]
    return "model" if graphs and all(each.wire == BYTES for each in fields(graphs[0].value, 4)) else None


FORMAT = Format("ONNX", _recognise, [".onnx"])
