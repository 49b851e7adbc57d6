"""LiteRT's (TensorFlow Lite's) flatbuffers. A quantised model runs in floats, rounded wherever it has integers."""

from __future__ import annotations

from ..files import Format

FORMAT = Format(
    "TFLite", lambda source: "model" if source.head[4:8] == b"TFL3" else None, suffixes=(".tflite", ".lite")
)
