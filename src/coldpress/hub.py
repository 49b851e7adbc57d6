"""Weights from the web, kept where PyTorch keeps them, so that neither downloads what the other has."""

from __future__ import annotations

import os
import re
from typing import Any
from urllib.parse import urlparse

from ._formats.downloads import download
from .serialization import load

__all__ = ["HASH_REGEX", "download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir", "urlparse"]
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # a name such as resnet18-f37072fd.pth holds the start of its SHA-256
_chosen: list[str] = []


def get_dir() -> str:
    """`set_dir`'s folder, or else `hub` in `$TORCH_HOME`, which is `~/.cache/torch` by default."""
    home = os.environ.get("TORCH_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    return os.path.expanduser(_chosen[0] if _chosen else os.path.join(home, "hub"))


def set_dir(d: str | os.PathLike[str]) -> None:
    _chosen[:] = [os.fspath(d)]


def download_url_to_file(url: str, dst: Any, hash_prefix: str | None = None, progress: bool = True) -> None:
    """`dst` appears only once it is whole, and its SHA-256 starts with `hash_prefix`."""
    download(url, os.path.expanduser(dst), "sha256", hash_prefix or "", progress)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`load` the checkpoint at `url`, which is downloaded unless `model_dir` has it already."""
    name = file_name or os.path.basename(urlparse(url).path)
    if name in ("", ".", ".."):
        raise ValueError(f"load_state_dict_from_url: {url} does not end in a file's name; give file_name")
    path = os.path.join(model_dir or os.path.join(get_dir(), "checkpoints"), name)
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        found = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, found[1] if found else None, progress)
    return load(path, map_location=map_location, weights_only=weights_only)
