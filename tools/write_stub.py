"""Write `_core/methods.pyi`, which tells editors and mypy of the methods that `_ops` attaches to `Tensor`."""

from __future__ import annotations

import inspect
import re
from pathlib import Path
from typing import Any

import coldpress
from coldpress._ops.expose import ATTACHED

STUB = Path(coldpress.__file__).parent / "_core" / "methods.pyi"
HEADER = """\
# Written by tools/write_stub.py; run `make stub` after changing a method.
# mypy: disable-error-code="misc,override"
import builtins
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._base.dtypes import DType
from .._base.layout import Layout, MemoryFormat
from .._ops.expose import Number, Operand
from .._ops.memory import UntypedStorage
from .handles import RemovableHandle
from .random import Generator
from .tape import Node
from .tensor import Tensor

class TensorMethods:
"""


def _type(annotation: str) -> str:
    """Within the class, `int`, `float` and `bool` are methods."""
    return re.sub(r"\b(int|float|bool|complex)\b", r"builtins.\1", annotation).replace("tape.", "")


def _declaration(name: str, member: Any) -> str:
    if isinstance(member, property):
        return f"{name}: {_type(member.fget.__annotations__['return'])}"
    signature = inspect.signature(member)
    parts = ["self"]
    for parameter in list(signature.parameters.values())[1:]:
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else " = ..."
        parts.append(f"{stars}{parameter.name}: {_type(parameter.annotation)}{default}")
    return f"def {name}({', '.join(parts)}) -> {_type(signature.return_annotation)}: ..."


def stub_text() -> str:
    return HEADER + "".join(f"    {_declaration(name, member)}\n" for name, member in sorted(ATTACHED.items()))


if __name__ == "__main__":
    STUB.write_text(stub_text())
