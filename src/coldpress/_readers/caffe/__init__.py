"""Caffe: a `.prototxt` and a `.caffemodel`."""

from __future__ import annotations

import re
from pathlib import Path

from ..files import BYTES, FIXED32, VARINT, Format, Kind, Source, fields

HDF5_MARK = b"\x89HDF"
_NETWORK = re.compile(r"^[^#\n]*?\b((layers?|input_shape)\s*:?\s*[{<]|(input_dim|base_lr)\s*:)", re.M)
_LAYER, _OLD_LAYER = 100, 2


def is_mean(source: Source) -> bool:
    """Whether it is one bare blob: its sizes, and then its values."""
    start = [(field.number, field.wire) for field in source.fields[:5]]
    sizes = [(number, VARINT) for number in (1, 2, 3, 4)]
    is_new = start == [(5, BYTES), (7, BYTES)]
    return is_new or (start[:4] == sizes and start[4:] in ([(5, BYTES)], [(5, FIXED32)]))


def _is_old_layer(data: memoryview) -> bool:
    inner = {(field.number, field.wire) for field in fields(data)}
    if {(4, BYTES), (5, VARINT)} <= inner:
        return True
    first = next(iter(fields(data, 1)), None)  # the oldest files nest a layer within each
    nested = fields(first.value, 2) if first and (first.number, first.wire) == (1, BYTES) else []
    return [(field.number, field.wire) for field in nested] == [(1, BYTES), (2, BYTES)]


def _recognise(source: Source) -> Kind | None:
    if source.head.startswith(HDF5_MARK):
        return "weights" if ".caffemodel" in source.path.name.lower() else None
    if not source.opening.lstrip().startswith(("{", "[")) and _NETWORK.search(source.opening):
        return "model"
    records = [field for field in source.fields if field.wire == BYTES]
    has_layers = any(f.number == _LAYER or (f.number == _OLD_LAYER and _is_old_layer(f.value)) for f in records)
    return "weights" if has_layers or is_mean(source) else None


def _stem(path: Path) -> str:
    return re.sub(r"[._-]?deploy[._-]?", "", path.name.partition(".prototxt")[0].partition(".caffemodel")[0])


FORMAT = Format(
    "Caffe",
    _recognise,
    (".prototxt", ".caffemodel", ".caffemodel.h5", ".binaryproto"),
    lambda path: [f"{path.stem}.caffemodel", f"{_stem(path)}.caffemodel", "*.caffemodel", "*.caffemodel.h5"],
    lambda path: [f"{_stem(path)}.prototxt", f"{_stem(path)}?deploy.prototxt", "*deploy*.prototxt*", "*.prototxt*"],
)
