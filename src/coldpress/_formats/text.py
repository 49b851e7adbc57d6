"""Text files, in the encodings that people save them in."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import os
import re
import sys
import zlib

from .errors import InputError

MAX_BYTES = 1 << 30
_SAMPLE = 1 << 16
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # begins with UTF-16's mark, so it comes first
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_ORDINARY = re.compile(r"[\t\n\r -~\xa0-\u052f\u2000-\u206f\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef]")


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            pieces: list[bytes] = []
            while not too_large and (piece := source.read(1 << 24)):
                pieces.append(piece)
                too_large = sum(map(len, pieces)) > MAX_BYTES
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if too_large:
        raise InputError(f"{path} holds more than {MAX_BYTES >> 20:,} MB, which is the limit for one file")
    return b"".join(pieces)


def _unmarked_utf16(sample: bytes) -> str | None:
    """Its line ends, spaces and digits bring zero bytes, which no other text has."""
    if b"\0" not in sample:
        return None
    shares = {
        encoding: len(_ORDINARY.findall(sample.decode(encoding, "replace"))) / max(len(sample) // 2, 1)
        for encoding in ("utf-16-le", "utf-16-be")
    }
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] > 0.9 and re.search("[\n\r ]", sample.decode(best, "replace")) else None


def _legacy_encoding(data: bytes) -> str:
    """For what is not valid UTF-8. Chinese has its high bytes in runs, where accented letters stand alone."""
    runs = [found.group() for found, _ in zip(re.finditer(rb"[\x80-\xff]+", data), range(2000))]
    if sum(run.decode(errors="ignore").encode() == run for run in runs) > 0.8 * len(runs):
        return "utf-8"  # damaged, and reported as such
    if re.search(rb"[\x81\x8d\x8f\x90\x9d]", data):  # Windows-1252 has no such bytes
        return "gb18030"
    in_runs = sum(len(run) for run in runs if len(run) > 1)
    return "gb18030" if in_runs > 0.7 * sum(map(len, runs)) else "cp1252"


def _decoded(data: bytes, name: object) -> str:
    encoding = next((each for mark, each in _MARKS if data.startswith(mark)), None) or _unmarked_utf16(data[:_SAMPLE])
    if encoding is None:
        sample = data[:_SAMPLE].decode("latin-1")
        if len(_CONTROL.findall(sample)) > max(len(sample) // 100, 1):
            raise InputError(f"{name} is not a text file")
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode()
        encoding = _legacy_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{name}, line {line} is not valid {encoding.upper()} text; save the file as UTF-8") from None


def decoded_text(data: bytes, name: object) -> str:
    text = _decoded(data, name).removeprefix("\ufeff").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")  # joined files keep their marks


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, UTF-16, GB18030 (which holds GBK) or Windows-1252, gzipped or not. Every line end becomes a newline."""
    return decoded_text(read_bytes(path), path)


def standard_input() -> str:
    return decoded_text(sys.stdin.buffer.read(), "the standard input")


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each after its number. Unlike `splitlines`, only a newline ends one."""
    return [(number, kept) for number, line in enumerate(text.split("\n"), 1) if (kept := line.strip())]
