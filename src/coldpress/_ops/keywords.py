"""Keywords that public functions share: `out`, `layout`, `pin_memory`, and NumPy's `axis` and `keepdims`."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from .._base import dtypes
from .._base.layout import TensorLayout
from .._core.state import thread
from .._core.tape import is_tracked
from .._core.tensor import Tensor

_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
SHARED = frozenset(("out", "layout", "pin_memory", *_NUMPY_SPELLINGS))


@functools.lru_cache(maxsize=1024)
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def call_with_keywords(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, own = function.__name__, _parameters(function)
    for spelling, usual in _NUMPY_SPELLINGS.items():
        if spelling in kwargs and spelling not in own:
            if usual in kwargs:
                raise TypeError(f"{name}: give {usual} or {spelling}, not both")
            kwargs[usual] = kwargs.pop(spelling)
    if "device" in own or name.startswith("new_"):  # it makes a new tensor
        kwargs.pop("pin_memory", None)
        if (layout := kwargs.pop("layout", None)) not in (None, TensorLayout.strided):
            raise NotImplementedError(f"{name}: only the strided layout is supported, not {layout}")
    out = None if "out" in own else kwargs.pop("out", None)
    if out is None:
        return function(*args, **kwargs)
    makes_its_own = not any(isinstance(item, Tensor) for item in (*args, *kwargs.values()))
    if "dtype" in own and kwargs.get("dtype") is None and isinstance(out, Tensor) and makes_its_own:
        kwargs["dtype"] = out.dtype
    return _deliver(name, function(*args, **kwargs), out)


def _deliver(op: str, result: Any, out: Any) -> Any:
    several = isinstance(result, (tuple, list))
    results = list(result) if several else [result]
    targets = list(out) if several and isinstance(out, (tuple, list)) else [out]
    if not all(isinstance(item, Tensor) for item in results):
        raise TypeError(f"{op} does not take out=")
    if len(targets) != len(results) or not all(isinstance(item, Tensor) for item in targets):
        wanted = f"a tuple of {len(results)} tensors" if several else "a tensor"
        raise TypeError(f"{op}: out must be {wanted}, not {type(out).__name__}")
    if thread.grad_enabled and any(map(is_tracked, (*results, *targets))):
        raise RuntimeError(
            f"{op}: functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad"
        )
    for value, target in zip(results, targets):
        if not dtypes.can_cast(value.dtype, target.dtype):
            raise RuntimeError(f"{op}: result type {value.dtype} can't be cast to the output's type {target.dtype}")
    for value, target in zip(results, targets):
        if value.shape != target.shape:
            if target.numel():
                shapes = f"from {tuple(target.shape)} to {tuple(value.shape)}"
                warnings.warn(f"{op}: an output with elements was resized {shapes}", stacklevel=4)
            target.resize_(value.shape)
        target.copy_(value)
    if not several:
        return out
    return type(result)(*targets) if hasattr(result, "_fields") else type(result)(targets)


def with_keywords(function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        if kwargs and not SHARED.isdisjoint(kwargs):
            return call_with_keywords(function, args, kwargs)
        return function(*args, **kwargs)

    public.takes_shared_keywords = True  # type: ignore[attr-defined]
    return public


def add_keywords(namespace: dict[str, Any]) -> None:
    """Give the shared keywords to each op in a public module."""
    wrapped: dict[Any, Any] = {}  # so that synonyms stay one function
    for name, item in namespace.items():
        is_op = inspect.isfunction(item) and not name.startswith("_") and _is_op(name, item.__module__, namespace)
        if is_op and not hasattr(item, "takes_shared_keywords"):
            namespace[name] = wrapped.get(item) or wrapped.setdefault(item, with_keywords(item))
            namespace[name].__module__ = __name__  # to be published, even if what it wraps has been
    publish(namespace, namespace["__name__"])


def _is_op(name: str, module: str, namespace: dict[str, Any]) -> bool:
    return name in namespace["__all__"] if "__all__" in namespace else module.startswith("coldpress._ops")


def publish(members: Mapping[str, Any], module: str, prefix: str = "") -> None:
    """Have pickle find each op under its first public name. Many are closures or wrappers, with no other."""
    for name, item in sorted(members.items(), key=lambda pair: pair[0] != getattr(pair[1], "__name__", None)):
        home = "coldpress._" if hasattr(item, "__wrapped__") else "coldpress._ops"
        if inspect.isfunction(item) and item.__module__.startswith(home) and not name.startswith("_"):
            item.__module__, item.__qualname__ = module, prefix + name
