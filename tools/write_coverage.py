"""Write the coverage table in `docs/porting.md`, by comparing Coldpress's names with the installed PyTorch's."""

from __future__ import annotations

import inspect
import operator
import re
import textwrap
from pathlib import Path
from typing import Any

import torch

import coldpress

PAGE = Path(__file__).parents[1] / "docs" / "porting.md"
START, END = "<!-- coverage: written by `make coverage` -->\n", "<!-- end of coverage -->\n"
NAMESPACES = [
    "torch", "torch.Tensor", "torch.autograd", "torch.autograd.functional", "torch.distributions", "torch.fft",
    "torch.func", "torch.linalg", "torch.nn", "torch.nn.functional", "torch.nn.init", "torch.nn.utils",
    "torch.nn.utils.rnn", "torch.optim", "torch.optim.lr_scheduler", "torch.signal.windows", "torch.special",
    "torch.utils.data",
]  # fmt: skip
# What PyTorch exposes for its own use: TorchScript, the dispatcher, symbolic sizes and vendors' kernels.
INTERNAL = re.compile(
    r"(cudnn|miopen|mkldnn|fbgemm|sym|parse|import_ir|autocast|batch_norm|has_torch_function)_.*|Sym[A-Z].*"
    r"|.*_torch_function|has_torch_function"
)
# Whole features, whose names are counted and not listed.
GROUPS = {
    "sparse": r".*sparse.*|.*coalesce.*|.*(col|row)_indices.*|(indices|values)(_copy)?|dense_dim|s?[dhs]?sp?(add)?mm",
    "quantized": r".*quant.*|q_.*|qscheme|int_repr|.*qparams.*|Q.*Storage",
    "DataPipe": r".*DataPipe|.*datapipe.*|DataChunk|.*_validation.*|non_deterministic",
}


def _is_documented(item: Any, name: str) -> bool:
    """A callable of PyTorch's own, with a docstring."""
    home = getattr(item, "__module__", None) or "torch"
    is_binding = type(item).__name__ == "pybind11_type" or (home.startswith("torch._C") and inspect.isclass(item))
    is_public = not (name.startswith("_") or INTERNAL.fullmatch(name) or is_binding)
    return is_public and callable(item) and home.startswith("torch") and bool(item.__doc__)


def _row(path: str) -> tuple[str, int, int, str]:
    theirs, ours = (operator.attrgetter(path[6:])(top) if "." in path else top for top in (torch, coldpress))
    listed = dir(theirs) if path == "torch" else getattr(theirs, "__all__", None) or dir(theirs)
    names = sorted({name for name in listed if _is_documented(getattr(theirs, name, None), name)})
    lacking = [name for name in names if not hasattr(ours, name)]
    group_of = {name: next((g for g, rule in GROUPS.items() if re.fullmatch(rule, name)), None) for name in lacking}
    parts = [f"{count} {group}" for group in GROUPS if (count := list(group_of.values()).count(group))]
    parts += [f"`{name}`" for name in lacking if group_of[name] is None]
    return f"`{path}`", len(names) - len(lacking), len(names), ", ".join(parts)


def table() -> str:
    rows = [_row(path) for path in NAMESPACES]
    have, total = (sum(row[column] for row in rows) for column in (1, 2))
    summary = (
        f"Coldpress has {have:,} of the {total:,} public functions and classes that have a docstring in these parts of "
        f"PyTorch {'.'.join(torch.__version__.split('.')[:2])}, leaving out TorchScript's classes and vendors' kernels."
    )
    lines = ["| Namespace | Has | Of | Lacks |", "| --- | --- | --- | --- |"]
    lines += [f"| {' | '.join(map(str, row))} |" for row in rows]
    return textwrap.fill(summary, 120) + "\n\n" + "\n".join(lines) + "\n"


def page_text() -> str:
    before, _, rest = PAGE.read_text("utf-8").partition(START)
    return before + START + table() + END + rest.partition(END)[2]


if __name__ == "__main__":
    PAGE.write_text(page_text(), "utf-8")
