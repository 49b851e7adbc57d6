"""Ops whose forward and backward are written in Python."""

from .._core.function import Function, FunctionCtx, once_differentiable

InplaceFunction = Function

__all__ = ["Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]
