"""Fetching a file."""

from __future__ import annotations

import hashlib
import os
import urllib.request

from .._base.files import replacing
from .._base.version import __version__

_TIMEOUT_SECONDS = 60


def download(url: str, path: str | os.PathLike[str], algorithm: str, digest_start: str, progress: bool) -> None:
    """`path` changes only if the whole file arrives, with a digest that starts as given."""
    from tqdm import tqdm

    request = urllib.request.Request(url, headers={"User-Agent": f"coldpress/{__version__}"})
    digest, received = hashlib.new(algorithm, usedforsecurity=False), 0
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response, replacing(path) as file:
        declared = response.headers.get("Content-Length", "")
        size = int(declared) if declared.isdecimal() else None
        with tqdm(total=size, unit="B", unit_scale=True, disable=None if progress else True) as bar:
            while block := response.read(1 << 18):
                file.write(block)
                digest.update(block)
                bar.update(len(block))
                received += len(block)
        if size not in (None, received):
            raise RuntimeError(f"{url}: the download stopped after {received:,} of {size:,} bytes")
        if not digest.hexdigest().startswith(digest_start.lower()):
            raise RuntimeError(f"{url}: invalid hash value (expected {digest_start}, got {digest.hexdigest()})")
