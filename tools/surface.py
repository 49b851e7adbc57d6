"""The public names, parameters and flags, as `tests/project/surface.txt` keeps them. Run it to add the new ones.

A line is one promise:

    python coldpress.nn.Linear (in_features, out_features, bias=, device=, dtype=)
    subclass coldpress.nn.Linear coldpress.nn.Module
    command export --precision int8
    variable COLDPRESS_CACHE_DIR
    extra formats
    c coldpress_run
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any

import coldpress
from coldpress._cli.main import main

SNAPSHOT = Path(__file__).parents[1] / "tests" / "project" / "surface.txt"
_PACKAGE = Path(coldpress.__file__).parent
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_STARS = {Parameter.VAR_POSITIONAL: "*args", Parameter.VAR_KEYWORD: "**kwargs"}


def is_ours(item: Any) -> bool:
    return str(getattr(item, "__module__", "")).startswith("coldpress")


def public_modules(package: ModuleType = coldpress) -> Iterator[ModuleType]:
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def public_members(module: ModuleType) -> dict[str, Any]:
    """Without `__all__`: what a package gathers, or what a module defines."""
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in sorted(module.__all__)}
    members = {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}
    if hasattr(module, "__path__"):
        return {name: x for name, x in members.items() if is_ours(x) or isinstance(x, (int, float, str))}
    return {name: x for name, x in members.items() if getattr(x, "__module__", None) == module.__name__}


def _parameters(item: Any) -> list[str] | None:
    """As in a `def`, with a bare `=` for a default."""
    try:
        parameters = list(inspect.signature(item).parameters.values())
    except (TypeError, ValueError):
        return None
    words: list[str] = []
    for each, following in zip(parameters, [*parameters[1:], None]):
        if each.kind is each.KEYWORD_ONLY and not {"*", "*args"} & set(words):
            words.append("*")
        words.append(_STARS.get(each.kind) or each.name + "=" * (each.default is not each.empty))
        if each.kind is each.POSITIONAL_ONLY and (following is None or following.kind is not each.kind):
            words.append("/")
    return words


def _line(path: str, item: Any) -> str:
    words = _parameters(item) if is_ours(item) and (inspect.isfunction(item) or inspect.isclass(item)) else None
    return f"python {path}" + ("" if words is None else f" ({', '.join(words)})")


def public_names() -> dict[str, Any]:
    """By their paths, the shortest first."""
    modules = sorted(public_modules(), key=lambda module: (module.__name__.count("."), module.__name__))
    return {f"{module.__name__}.{name}": item for module in modules for name, item in public_members(module).items()}


def homes(names: dict[str, Any]) -> dict[int, str]:
    """Each object's first path, by its id."""
    return {id(item): path for path, item in reversed(names.items())}


def inheritance(cls: type, public: dict[int, str]) -> tuple[list[type], list[str]]:
    """Its public bases, and the members that it does not share with one of them."""
    bases = [base for base in cls.__mro__[1:] if id(base) in public]
    names = {name for base in filter(is_ours, cls.__mro__) for name in vars(base) if not name.startswith("_")}
    return bases, sorted(name for name in names if not any(hasattr(base, name) for base in bases))


def _python_lines() -> Iterator[str]:
    """What has several paths is described under the shortest, and what a class inherits under its base."""
    public = homes(names := public_names())
    yield from (f"python {module.__name__}" for module in public_modules())
    for path, item in names.items():
        yield _line(path, item) if public[id(item)] == path else f"python {path}"
        if public[id(item)] == path and inspect.isclass(item) and is_ours(item):
            bases, own = inheritance(item, public)
            yield from (f"subclass {path} {public[id(base)]}" for base in bases[:1])
            yield from (_line(f"{path}.{name}", getattr(item, name, None)) for name in own)


def _other_lines() -> Iterator[str]:
    for name, command in main.commands.items():
        yield f"command {name}"
        for each in command.params:
            for flag in each.opts + each.secondary_opts if each.param_type_name == "option" else [""]:
                yield f"command {name} {flag}".strip()
                yield from (" ".join(f"command {name} {flag} {x}".split()) for x in getattr(each.type, "choices", ()))
    for path in _PACKAGE.rglob("*"):
        if path.suffix == ".py":
            yield from (f"variable {name}" for name in re.findall(r'"(COLDPRESS_[A-Z_]+)"', path.read_text("utf-8")))
        elif path.name == "coldpress.h":
            names = re.findall(r"\b(?:coldpress|COLDPRESS)_\w+", path.read_text("utf-8"))
            yield from (f"c {name}" for name in names)
    project = tomllib.loads((_PACKAGE.parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name not in ("docs", "lint", "test"))


def _resolved(path: str) -> Any:
    owner, _, name = path.rpartition(".")
    try:
        found = importlib.import_module(owner or name)
    except ImportError:
        found = _resolved(owner)
    return getattr(found, name) if owner and hasattr(found, name) else importlib.import_module(path)


def takes_every_call(item: Any, words: list[str]) -> bool:
    """Whether each call that suited the parameters `words` suits `item`, with its arguments in the same places."""
    signature = inspect.signature(item)
    now = list(signature.parameters.values())
    stop = next((index for index, word in enumerate(words) if word.startswith("*")), len(words))
    unnamed = words.index("/") if "/" in words else 0
    positional = [word.rstrip("=") for word in words[:stop] if word != "/"]
    named = [word for word in words[unnamed:] if word[0] not in "*/"]
    if any(new.name != old for new, old in list(zip((x for x in now if x.kind in _POSITIONAL), positional))[unnamed:]):
        return False
    if any(word in words and all(each.kind is not kind for each in now) for kind, word in _STARS.items()):
        return False
    required = [word for word in words[:unnamed] if not word.endswith("=")]
    try:
        signature.bind(*required, **{word: None for word in named if not word.endswith("=")})
        signature.bind(*words[:unnamed], **{word.rstrip("="): None for word in named})
        signature.bind_partial(*positional)
    except TypeError:
        return False
    return True


def broken(lines: Iterable[str]) -> list[str]:
    """The promises that no longer hold."""
    others = set(_other_lines())

    def holds(line: str) -> bool:
        kind, path, rest = [*line.split(" ", 2), ""][:3]
        if kind not in ("python", "subclass"):
            return line in others
        try:
            item = _resolved(path)
            if kind == "subclass":
                return issubclass(item, _resolved(rest))
            return not rest or takes_every_call(item, re.findall(r"[^(), ]+", rest))
        except (AttributeError, ImportError, TypeError):
            return False

    return [line for line in lines if not holds(line)]


def current() -> list[str]:
    return sorted({*_python_lines(), *_other_lines()})


if __name__ == "__main__":
    if lost := broken(SNAPSHOT.read_text("utf-8").splitlines() if SNAPSHOT.exists() else ()):
        sys.exit("\n".join(["These were public, and must keep working:", *lost]))
    SNAPSHOT.write_text("".join(f"{line}\n" for line in current()), "utf-8", newline="\n")
