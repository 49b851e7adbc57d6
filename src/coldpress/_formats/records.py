"""TFRecord's framing: a length and the bytes, each followed by its checksum."""

from __future__ import annotations

import functools
import struct

CRC_TABLE = [functools.reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)]


def masked(crc: int) -> bytes:
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def checksum(content: bytes) -> bytes:
    crc = functools.reduce(lambda crc, byte: CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8, content, 0xFFFFFFFF)
    return masked(crc ^ 0xFFFFFFFF)


def framed(content: bytes) -> bytes:
    length = struct.pack("<Q", len(content))
    return length + checksum(length) + content + checksum(content)
