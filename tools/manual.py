"""MkDocs' hooks. The READMEs give the front pages and the menu, and the code gives the reference."""

from __future__ import annotations

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import click
from mkdocs.structure.files import File, Files

sys.path.insert(0, str(Path(__file__).parent))
import surface

ROOT = Path(__file__).parents[1]
_FROM_ROOT = {"README.md": "index.md", "README.zh.md": "index.zh.md", "CONTRIBUTING.md": "contributing.md"}


def _escaped(text: str) -> str:
    """Outside code, a docstring's brackets and stars are only text."""
    parts = re.split(r"(`[^`]*`|^ {4}.*$)", text, flags=re.M)
    parts[::2] = (re.sub(r"[\[\]*]", r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2])
    return "".join(parts)


def _call(name: str, item: Any) -> str:
    """Without annotations, which name private types."""
    try:
        parameters = inspect.signature(item).parameters.values()
    except (TypeError, ValueError):
        return name
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    text = re.sub(
        r"<(?:function|class) '?([\w.<>]+?)(?:'| at 0x\w+)>|<[^<>]*>",
        lambda found: found[1] or "...",
        str(inspect.Signature(plain)),
    )
    return textwrap.fill(name + text, 90, subsequent_indent="    ")


def _entry(name: str, item: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if inspect.isroutine(item) or inspect.isclass(item):
        yield f"```python\n{_call(name, item)}\n```"
    if (callable(item) or isinstance(item, property)) and isinstance(item.__doc__, str):
        yield _escaped(inspect.cleandoc(item.__doc__))


def _module_page(module: ModuleType, members: dict[str, Any], public: dict[int, str]) -> Iterator[str]:
    yield f"# {module.__name__}"
    yield _escaped(inspect.cleandoc(module.__doc__ or ""))
    for name, item in members.items():
        yield from _entry(name, item, 2)
        if inspect.isclass(item) and surface.is_ours(item):
            bases, own = surface.inheritance(item, public)
            yield from (f"It is a `{public[id(base)]}`." for base in bases[:1])
            for member in own:
                yield from _entry(f"{name}.{member}", getattr(item, member, None), 3)


def _commands_page() -> Iterator[str]:
    yield "# Command line"
    parent = click.Context(surface.main, info_name="coldpress", terminal_width=100, **surface.main.context_settings)
    for name, command in sorted(surface.main.commands.items()):
        context = click.Context(command, parent, name)
        yield f"## `{name}`\n\n```text\n{command.get_help(context)}\n```"


def reference() -> dict[str, str]:
    """By their paths. A name is described once, in the module nearest the top that has it."""
    everything = surface.public_names()
    public = surface.homes(everything)
    pages = {"reference/commands.md": "\n\n".join(_commands_page())}
    for module in surface.public_modules():
        members = {
            name: item
            for name, item in surface.public_members(module).items()
            if not inspect.ismodule(item) and public[id(item)].rpartition(".")[0] == module.__name__
        }
        if members:
            pages[f"reference/{module.__name__}.md"] = "\n\n".join(_module_page(module, members, public))
    return pages


def _listed_in(readme: str) -> list[str]:
    rows = [line for line in (ROOT / readme).read_text("utf-8").splitlines() if line.startswith("| [")]
    return list(dict.fromkeys(re.findall(r"\]\(docs/([^)#]+\.md)", "".join(rows))))


def on_files(files: Files, config: Any) -> Files:
    generated = reference()
    config.nav = [
        {"Manual": [{"Introduction": "index.md"}, *_listed_in("README.md"), "contributing.md"]},
        {"Reference": list(generated)},
        {"中文": [{"简介": "index.zh.md"}, *(page for page in _listed_in("README.zh.md") if page.endswith(".zh.md"))]},
    ]
    for source, page in _FROM_ROOT.items():
        text = (ROOT / source).read_text("utf-8")
        for old, new in _FROM_ROOT.items():
            text = text.replace(f"]({old}", f"](docs/{new}")
        generated[page] = re.sub(r"\]\((?!http|#)", "](../", text).replace("](../docs/", "](")
    for page, text in generated.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The rest of the checkout is not in the site, so a link to it becomes its path."""
    markdown = markdown.replace("](../CONTRIBUTING.md", "](contributing.md")
    return re.sub(r"\[([^\]]+)\]\(\.\./([^)]+)\)", lambda x: x[1] if x[2] in x[1] else f"{x[1]} (`{x[2]}`)", markdown)
