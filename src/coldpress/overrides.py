"""What libraries ask before handing an op to a tensor subclass. No op here is handed over, so each answer is no."""

from __future__ import annotations

from typing import Any

__all__ = ["handle_torch_function", "has_torch_function", "has_torch_function_unary", "has_torch_function_variadic"]


def has_torch_function(*args: Any) -> bool:
    return False


has_torch_function_unary = has_torch_function_variadic = has_torch_function


def handle_torch_function(public_api: Any, relevant_args: Any, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError("handle_torch_function: __torch_function__ is not supported")
