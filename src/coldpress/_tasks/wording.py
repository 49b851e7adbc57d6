"""How results read, alike in the terminal and the report."""

from __future__ import annotations

from .task import Record


def measure(name: str, value: float) -> str:
    is_share = name.endswith(("accuracy", "f1", "precision", "recall"))
    return f"{value:.2%}" if is_share else f"{value:.4f}" if 0.01 <= abs(value) < 100 else f"{value:.5g}"


def listed(record: Record, part: str) -> str:
    """Such as "accuracy 91.20%, loss 0.2511", of the entries that start with `part` and an underscore."""
    found = {name.partition("_")[2]: value for name, value in record.items() if name.startswith(f"{part}_")}
    names = sorted((name for name in found if found[name] is not None), key=lambda name: name == "loss")
    return ", ".join(f"{name.replace('_', ' ')} {measure(name, found[name])}" for name in names)
