"""Downloading and unpacking. A file appears under its name only when it is whole."""

from __future__ import annotations

import gzip
import hashlib
import http.client
import os
import shutil
import tarfile
import urllib.parse
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ..._base.files import replacing
from ..._formats.downloads import download

__all__ = ["check_integrity", "download_and_extract_archive", "download_url", "extract_archive"]  # fmt: skip
_CHUNK = 1 << 20


def _md5() -> Any:
    return hashlib.md5(usedforsecurity=False)


def check_integrity(fpath: Any, md5: str | None = None) -> bool:
    """Whether the file exists, and has that checksum if one is given."""
    if md5 is None or not os.path.isfile(fpath):
        return os.path.isfile(fpath)
    with open(fpath, "rb") as file:
        return hashlib.file_digest(file, _md5).hexdigest() == md5


def _destination(url: str, root: Any, filename: Any) -> Path:
    return Path(root).expanduser() / (filename or os.path.basename(urllib.parse.urlsplit(url).path))


def download_url(url: str, root: Any, filename: Any = None, md5: str | None = None) -> None:
    """Fetch `url` into the folder `root`, unless it is already there."""
    path = _destination(url, root, filename)
    if check_integrity(path, md5):
        return
    if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
        raise ValueError(f"download_url: expected an http or https address, not {url!r}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        download(url, path, "md5", md5 or "", progress=True)
    except (OSError, http.client.HTTPException) as error:
        raise RuntimeError(f"cannot download {url}: {error}. You can fetch it yourself, to {path}") from error


def _members(path: Path) -> Iterator[tuple[str, IO[bytes] | gzip.GzipFile]]:
    """Ordinary files only: links and devices are never made."""
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name, file
                elif not member.isdir():
                    raise RuntimeError(f"{path} holds {member.name!r}, which is a link or a device")
    elif path.suffix == ".gz":
        yield path.stem, gzip.GzipFile(path)
    else:
        with zipfile.ZipFile(path) as archive:
            yield from ((info.filename, archive.open(info)) for info in archive.infolist() if not info.is_dir())


def extract_archive(from_path: Any, to_path: Any = None, remove_finished: bool = False) -> Any:
    """Unpack a tar, zip or gzip file into a folder, by default its own. Nothing is written outside that folder."""
    archive = Path(from_path)
    folder = archive.parent if to_path is None else Path(to_path)
    try:
        for name, source in _members(archive):
            with source:
                target = (folder / name).resolve()
                if folder.resolve() not in target.parents:
                    raise RuntimeError(f"{archive} holds {name!r}, which would be written outside {folder}")
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(target, durable=False) as file:
                    shutil.copyfileobj(source, file, _CHUNK)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise RuntimeError(f"{archive} is damaged, or is not a tar, zip or gzip file: {error}") from None
    if remove_finished:
        archive.unlink()
    return str(folder) if isinstance(from_path, str) else folder


def download_and_extract_archive(
    url: str,
    download_root: Any,
    extract_root: Any = None,
    filename: Any = None,
    md5: str | None = None,
    remove_finished: bool = False,
) -> None:
    download_url(url, download_root, filename, md5)
    extract_archive(_destination(url, download_root, filename), extract_root, remove_finished)
