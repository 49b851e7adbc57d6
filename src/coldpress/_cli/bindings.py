"""`bindings`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .._base.files import write_atomically
from .._formats.errors import InputError
from .results import json_option
from .text import PATH, printable

_SOURCES = Path(__file__).parents[1] / "_native" / "bindings"
_LOADER = "coldpress.h", "coldpress_loader.h"
_JAVA = "java/Model.java", "java/ModelException.java", "java/Tensor.java"
# For each language, the files that go in each subfolder.
_FILES: dict[str, dict[str, tuple[str, ...]]] = {
    "c": {".": _LOADER},
    "cpp": {".": (*_LOADER, "coldpress.hpp")},
    "python": {".": ("coldpress_library.py",)},
    "javascript": {".": ("coldpress.mjs",)},
    "java": {"coldpress": (*_JAVA, "java/foreign/Session.java")},
    "java-jni": {"coldpress": (*_JAVA, "java/jni/Session.java"), "jni": (*_LOADER, "java/jni/coldpress_jni.c")},
    "go": {".": (*_LOADER, "go/coldpress.go")},
    "r": {".": ("r/DESCRIPTION", "r/NAMESPACE"), "R": ("r/coldpress.R",), "src": (*_LOADER, "r/coldpress_r.c")},
    "julia": {".": ("julia/Coldpress.jl",)},
    "matlab": {".": (*_LOADER, "matlab/ColdpressModel.m", "matlab/coldpress_mex.c")},
}
_SYNONYMS = {
    "c++": "cpp", "js": "javascript", "node": "javascript", "scala": "java", "kotlin": "java", "android": "java-jni",
    "jni": "java-jni", "golang": "go", "octave": "matlab",
}  # fmt: skip


class _Language(click.Choice[str]):
    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return _SYNONYMS.get(str(choice).lower(), str(choice).lower())


@click.command()
@click.argument("language", type=_Language(list(_FILES)))
@click.option("-o", "--out", type=PATH, default=".", help="The folder to write in.")
@click.option("--overwrite", is_flag=True, help="Replace files that differ.")
@json_option
def bindings(language: str, out: Path, overwrite: bool) -> dict[str, Any]:
    """Copy the source files that call an exported library from a language. They serve every model.

    java needs Java 22, and java-jni is for older ones and Android. matlab is also for Octave.
    """
    files = {
        out / folder / Path(name).name: (_SOURCES / name).read_bytes()
        for folder, names in _FILES[language].items()
        for name in names
    }
    for path, content in files.items():
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is in the way, and is not a file")
        if path.exists() and path.read_bytes() != content and not overwrite:
            raise InputError(f"{path} is already there, and differs; give --overwrite to replace it")
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        write_atomically(path, content)
        click.echo(printable(path))
    return {"files": list(files)}
