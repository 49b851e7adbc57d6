"""A library's C header. Only the comment at its top differs from model to model, and the prefix if one is chosen."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

_TEMPLATE = Path(__file__).with_name("bindings") / "coldpress.h"
JAVASCRIPT_BINDING = _TEMPLATE.with_suffix(".mjs")


def _plain(text: object) -> str:
    """Names come from users' files, and must not end the comment."""
    return re.sub(r"[^\w .,:+()%*/-]|(?<=\*)/|(?<=/)\*", "_", str(text), flags=re.ASCII)


def binding_beside(path: Path) -> dict[Path, bytes]:
    """WebAssembly has this in place of a header, unless some other file has its name."""
    place, content = path.with_name(JAVASCRIPT_BINDING.name), JAVASCRIPT_BINDING.read_bytes()
    is_ours = place.is_file() and place.read_bytes().startswith(content.partition(b".")[0])
    return {place: content} if is_ours or not os.path.lexists(place) else {}


def header_text(description: dict[str, Any]) -> str:
    lines = [f"A model for the target {description['target']}, exported by Coldpress {description['coldpress']}.", ""]
    for side in ("input", "output"):
        for number, each in enumerate(description[f"{side}s"]):
            shape = ", ".join(map(str, each["shape"]))
            most = f", at most ({', '.join(map(str, each['most']))})" * ("count" in shape)
            lines.append(f"{side} {number}: {each['name']}, {each['dtype']} ({shape}){most}")
    lines += [f"{name} is from {each['least']} to {each['most']}" for name, each in description["sizes"].items()]
    file = description["weights"]["file"]
    lines.append(
        f"Its weights are {description['weights']['precision']}, and are {f'in {file}' if file else 'embedded'}."
    )
    comment = "".join(f" * {_plain(line)}".rstrip() + "\n" for line in lines)
    types, mark, functions = _TEMPLATE.read_text().partition("#endif /* the types */")
    functions = re.sub(r"\bcoldpress_(?!(?:model|tensor|status)\b)", f"{description['prefix']}_", functions)
    return f"/*\n{comment} */\n{types}{mark}{functions}"
