"""Zip files that hold models. What they would expand to is checked before anything is unpacked."""

from __future__ import annotations

import zipfile
import zlib

from .._formats.errors import InputError
from .._formats.streams import most_when_expanded
from .files import Source


def first_member(source: Source) -> str:
    """The name of the first file in a zip archive, which even a truncated one tells; or ""."""
    is_zip = source.head.startswith(b"PK\3\4")
    return (
        source.head[30 : 30 + int.from_bytes(source.head[26:28], "little")].decode(errors="replace") if is_zip else ""
    )


class Archive(zipfile.ZipFile):
    def __init__(self, source: Source) -> None:
        try:
            super().__init__(source.path)
        except zipfile.BadZipFile:
            raise InputError("it is truncated: the zip directory, which comes last, is missing or damaged") from None
        size, whole = source.path.stat().st_size, sum(info.file_size for info in self.infolist())
        if whole > most_when_expanded(size):
            self.close()
            raise InputError(f"its {size:,} bytes would expand to {whole:,}, which no model does")

    def member(self, name: str) -> bytes:
        if name not in self.NameToInfo:
            raise InputError(f"it is a zip archive without the file {name!r}")
        if (info := self.getinfo(name)).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{name!r} is compressed by a method other than deflate")
        try:
            with self.open(info) as file:
                return file.read(info.file_size)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{name!r} in it is damaged ({error})") from None
