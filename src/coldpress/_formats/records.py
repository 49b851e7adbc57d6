"""TFRecord's framing: a length and the bytes, each followed by its checksum."""

from __future__ import annotations

import functools
import struct

_TABLE = [functools.reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)]


def _checksum(content: bytes) -> bytes:
    crc = functools.reduce(lambda crc, byte: _TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8, content, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(content: bytes) -> bytes:
    length = struct.pack("<Q", len(content))
    return length + _checksum(length) + content + _checksum(content)
