"""Files of many records: TFRecord, and tar as WebDataset lays it out."""

from __future__ import annotations

import contextlib
import functools
import glob
import gzip
import io
import json
import os
import re
import struct
import tarfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import kernels as kl
from .._base.dtypes import int64
from .._formats import records
from .._formats.errors import InputError
from .._formats.images import files_under, is_hidden
from .._readers.protobuf import Schema
from ._buffers import shared_bytes
from ._sources import Streams
from ._stage import Failure

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Wanted = Callable[[int], bool]
MAX_RECORD_BYTES = 1 << 31
_SHORT = 128  # bytes, which Python checks as fast as a kernel starts
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError)
_EXAMPLE = Schema("""
    Example: 1 features Features
    Features: 1 feature Named*
    Named: 1 key bytes, 2 value Feature
    Feature: 1 bytes_list Bytes, 2 float_list Floats, 3 int64_list Integers
    Bytes: 1 value bytes*
    Floats: 1 value float*
    Integers: 1 value int64*
""")


def _expanded(pattern: str) -> list[str]:
    if os.path.exists(pattern) or not (found := re.search(r"\{(\d{1,7})\.\.(\d{1,7})\}", pattern)):
        return [pattern]
    numbers = (str(n).zfill(len(found[1])) for n in range(int(found[1]), int(found[2]) + 1))
    return [each for n in numbers for each in _expanded(pattern[: found.start()] + n + pattern[found.end() :])]


def shard_files(paths: Paths, marks: tuple[str, ...]) -> list[Path]:
    """Files, patterns, and folders. Of a folder's files, those with one of `marks` in their names, if any has."""
    files: list[Path] = []
    for given in [paths] if isinstance(paths, (str, os.PathLike)) else paths:
        for pattern in _expanded(os.path.expanduser(given)):
            if os.path.isdir(pattern):
                found = files_under(Path(pattern))
                found = [path for path in found if any(mark in path.name.lower() for mark in marks)] or found
            else:
                found = [Path(pattern)] if os.path.exists(pattern) else sorted(map(Path, glob.glob(pattern)))
            if not found:
                raise FileNotFoundError(f"there is no file at {pattern}")
            files += found
    if not files:
        raise ValueError("no files were given")
    return files


def file_details(files: Iterable[Path]) -> str:
    return repr([(str(path), (found := path.stat()).st_size, found.st_mtime_ns) for path in files])


def streams(kind: str, files: list[Path], read: Callable[..., Generator[Any, None, None]]) -> Streams:
    return Streams(
        f"{len(files)} {kind} files", [functools.partial(read, path) for path in files], None, file_details(files)
    )


@kl.op(outputs=lambda content, size: kl.Spec((), int64))
def _crc32c(content: Any, size: Any, out: Any) -> None:
    """Eight bytes at a time, with a table for each one's place."""
    rows = [records.CRC_TABLE]
    while len(rows) < 8:
        rows.append([crc >> 8 ^ records.CRC_TABLE[crc & 255] for crc in rows[-1]])
    table, crc = kl.table([each for row in rows for each in row], int64), kl.Variable(0xFFFFFFFF, int64)
    whole = size - (size & 7)
    for start in kl.range(0, whole, 8):
        places = [content[start + n].to(int64) ^ (crc.value >> 8 * n & 255 if n < 4 else 0) for n in range(8)]
        crc.value = functools.reduce(lambda a, b: a ^ b, [table[(7 - n) * 256 + places[n]] for n in range(8)][::-1])
    for place in kl.range(whole, size):
        crc.value = table[(crc.value ^ content[place].to(int64)) & 255] ^ crc.value >> 8
    out[()] = crc.value ^ 0xFFFFFFFF


def _checksum(content: bytes) -> bytes:
    if len(content) <= _SHORT:
        return records.checksum(content)
    array, tensor = shared_bytes(len(content))
    array[: len(content)] = np.frombuffer(content, np.uint8)
    return records.masked(_crc32c(tensor, len(content)).item())


def _example(content: bytes) -> dict[str, Any]:
    """Numbers come in arrays, and bytes in lists."""
    features = {}
    for named in _EXAMPLE.binary("Example", content).features.feature:
        feature = named.value
        if feature.HasField("bytes_list"):
            values: Any = list(feature.bytes_list.value)
        elif feature.HasField("float_list"):
            values = np.array(feature.float_list.value, np.float32)
        else:
            values = np.array(feature.int64_list.value, np.int64)
        features[named.key.decode()] = values
    return features


@contextlib.contextmanager
def _opened(path: Path, is_plain: Callable[[bytes], bool]) -> Iterator[Any]:
    with open(path, "rb") as file:
        start = file.peek(12)[:12]
        yield gzip.GzipFile(fileobj=file) if start[:2] == b"\x1f\x8b" and not is_plain(start) else file


def _is_header(header: bytes) -> bool:
    return len(header) == 12 and records.checksum(header[:8]) == header[8:]


def _lost(path: Path, where: str, why: object) -> Failure:
    return Failure(InputError(f"{path} cannot be read from {where} on: {why}"))


def read_tfrecord(path: Path, wanted: Wanted, *, parse: bool) -> Generator[Any, None, None]:
    number = 0
    with _opened(path, _is_header) as file:
        try:
            while header := file.read(12):
                if not _is_header(header) or (size := struct.unpack_from("<Q", header)[0]) > MAX_RECORD_BYTES:
                    raise EOFError("a record's length is damaged" if number else "it is not a TFRecord file")
                if not wanted(number):
                    file.seek(size + 4, os.SEEK_CUR)
                    yield None
                else:
                    content, checksum = file.read(size), file.read(4)
                    if len(checksum) < 4:
                        raise EOFError("it ends too soon")
                    yield _record(content, checksum, parse, f"{path}, record {number + 1}")
                number += 1
        except _DAMAGE as error:
            yield _lost(path, f"record {number + 1}", error)


def _record(content: bytes, checksum: bytes, parse: bool, name: str) -> Any:
    if _checksum(content) != checksum:
        return Failure(InputError(f"{name} fails its checksum"))
    try:
        return _example(content) if parse else content
    except ValueError:
        return Failure(InputError(f"{name} is not a tf.train.Example; read it as bytes, with parse=False"))


class _StrictMember(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        """`tarfile` takes a damaged or missing header for the end of the archive."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError("it ends too soon, or a header is damaged") from None


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "cls": int,
    "txt": lambda content: content.decode("utf-8-sig"),
    "json": json.loads,
    "npy": lambda content: np.load(io.BytesIO(content), allow_pickle=False),
}


def _sample(parts: dict[str, Any], path: Path, decode: bool) -> Any:
    for name, content in parts.items():
        if decode and (decoder := _DECODERS.get(name.rpartition(".")[2])):
            try:
                parts[name] = decoder(content)
            except (ValueError, EOFError, RecursionError) as error:
                return Failure(InputError(f"{path}: {parts['__key__']}.{name} cannot be read: {error}"))
    return parts


def read_tar(path: Path, wanted: Wanted, *, decode: bool) -> Generator[Any, None, None]:
    """Neighbouring files whose names agree up to the first dot are one sample."""
    number, parts = 0, dict[str, Any]()
    with _opened(path, lambda _: False) as file:
        try:
            archive: Any = tarfile.open(fileobj=file, mode="r|*", tarinfo=_StrictMember)  # noqa: SIM115
            while (member := archive.next()) is not None:
                archive.members.clear()  # it would keep every header
                folder, slash, name = member.name.removeprefix("./").rpartition("/")
                if not member.isfile() or is_hidden(name):
                    continue
                stem, _, suffix = name.partition(".")
                if parts and (parts["__key__"] != folder + slash + stem or suffix.lower() in parts):
                    yield _sample(parts, path, decode and wanted(number))
                    number, parts = number + 1, {}
                if member.size > MAX_RECORD_BYTES:
                    raise EOFError(f"{member.name} is larger than {MAX_RECORD_BYTES >> 30} GB, which is the limit")
                parts.setdefault("__key__", folder + slash + stem)
                parts[suffix.lower()] = archive.extractfile(member).read() if wanted(number) else b""
            while file.read(1 << 20):  # gzip checks its sum at the end
                pass
        except _DAMAGE as error:
            yield _lost(path, f"sample {number + 1}", error)
        else:
            if parts:
                yield _sample(parts, path, decode and wanted(number))
