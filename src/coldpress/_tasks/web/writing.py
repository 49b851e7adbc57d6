"""Joining a page's scripts, style and model into one file."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._formats.errors import InputError
from ..._native.building import Options
from ..._native.exporting import SUFFIXES, Exported, checked_options, library_files, write
from ..._native.header import JAVASCRIPT_BINDING
from ..._native.platforms import platform_for
from ..._writers.arguments import Arguments
from .purposes import Purpose

_GENERATED = b"<!doctype html>\n<!-- A page that Coldpress exported. -->"
_PART_BYTES = 3 << 21  # a browser's strings have a limit, and each part is decoded alone
_MOST_BYTES = 400_000_000


def _source(*names: str) -> str:
    return "\n".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)


def page_file(path: Path) -> Path:
    """Where the page goes: in the folder `path`, unless that names an HTML file."""
    if path.suffix.lower() in SUFFIXES and not path.is_dir():
        raise InputError(f"the target web is written to a folder or a .html file, not as {path.suffix}")
    file = path if path.suffix.lower() in (".html", ".htm") and not path.is_dir() else path / "index.html"
    if blocking := next((each for each in file.parents if each.exists() and not each.is_dir()), None):
        raise InputError(f"{blocking} is a file, so it cannot be the page's folder")
    if file.exists():
        with open(file, "rb") as existing:
            if existing.read(len(_GENERATED)) != _GENERATED:
                raise InputError(f"the page would replace {file}, which Coldpress did not write; choose another name")
    return file


def page_options(weights: Any, side_file: bool, prefix: str) -> Options:
    if side_file:
        raise InputError("a web page holds its weights, so it has no side file")
    return checked_options(platform_for("wasm", ".wasm"), weights, False, prefix)


def _policy(script: str, style: str) -> str:
    """Only these two may run, and nothing may be fetched. A worker made from a blob is bound by it too."""
    digests = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (script, style)]
    return (
        "default-src 'none'; script-src 'sha256-{}' 'wasm-unsafe-eval'; style-src 'sha256-{}'; worker-src blob:; "
        "child-src blob:; img-src data:; base-uri 'none'; form-action 'none'"
    ).format(*digests)


def page_content(title: str, settings: Mapping[str, Any], library: bytes) -> bytes:
    if len(library) > _MOST_BYTES:
        raise InputError(f"{len(library):,} bytes of model are too many for a page; store its weights more narrowly")
    # A page that is opened from disk cannot start a module as its worker, so the binding goes without its exports.
    binding = JAVASCRIPT_BINDING.read_text(encoding="utf-8").rpartition("\nexport {")[0]
    script, style = f'"use strict";\n{_source("pad.js", "page.js")}', _source("page.css")
    text = string.Template(_source("page.html")).substitute(
        policy=_policy(script, style),
        title=html.escape(title),
        style=style,
        settings=json.dumps(settings).replace("<", "\\u003c"),
        worker=f'"use strict";\n{binding}\n{_source("pixels.js", "worker.js")}',
        script=script,
    )
    parts = (base64.b64encode(library[at : at + _PART_BYTES]) for at in range(0, len(library), _PART_BYTES))
    model = (b'<script class="model" type="text/plain">%b</script>\n' % part for part in parts)
    return b"".join([text.encode(errors="replace"), *model, b"</body>\n</html>\n"])


def write_page(
    model: Any, arguments: Arguments, purpose: Purpose, title: str, file: Path, options: Options
) -> Exported:
    inner = file.with_name("model.wasm")
    files, description = library_files(model, arguments, inner, options, {})
    settings = purpose.settings(description)
    content = page_content(title, settings, files[inner])
    file.parent.mkdir(parents=True, exist_ok=True)
    return Exported(write({file: content}), description | {"target": "web", "page": settings})
