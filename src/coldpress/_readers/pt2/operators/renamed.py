"""Operators whose names or arguments differ from Python's, arithmetic on sizes, and control flow."""

from __future__ import annotations

import contextlib
import math
import operator
from typing import Any

import coldpress as cp

from ...._core.state import set_grad_enabled
from ...._core.tensor import Tensor
from ...._ops.joining import stack
from ...graph import Node
from ...limits import MAX_LOOP_TURNS
from ...table import words
from .table import add

_END = (1 << 63) - 1


def _bounded(function: Any) -> Any:
    """Sizes have 64 bits, and Python's integers would grow without end."""

    def run(*numbers: Any) -> Any:
        if abs(result := function(*numbers)) > _END and isinstance(result, int):
            raise OverflowError(f"{numbers} give a size that is too large")
        return result

    return run


for _name in words("""
    add sub mul floordiv truediv mod neg pos abs eq ne lt le gt ge and_ or_
"""):
    add(f"_operator.{_name}")(_bounded(getattr(operator, _name)))
for _name in ("floor", "ceil", "trunc", "sqrt"):
    add(f"math.{_name}")(_bounded(getattr(math, _name)))
for _name, _function in {"min": min, "max": max, "float": float, "int": int, "not": operator.not_}.items():
    add(f"torch.sym_{_name}")(_bounded(_function))
add("torch.sym_ite")(lambda condition, x, y: x if condition else y)
add("torch.sym_sum")(lambda terms: sum(terms))
add("torch._sym_sqrt", "torch.sym_sqrt")(lambda x: math.sqrt(x))
add("_operator.pow")(lambda base, power: type(base * power)(math.pow(base, power)))
add("sym_size", "size")(lambda x, dim: x.shape[dim])
add("sym_numel")(lambda x: x.numel())
add("sym_stride")(lambda x, dim: x.stride(dim))
add("_local_scalar_dense", "is_nonzero")(lambda x: x.item())

add("alias", "lift_fresh")(lambda x: x)
add("lift_fresh_copy")(lambda x: x.clone())
add("detach_")(lambda x: x.detach())
add("view", "_unsafe_view")(lambda x, shape: x.reshape(shape) if isinstance(shape, list) else x.view(shape))
add("view_copy")(lambda x, shape: x.reshape(shape).clone())
add("view_as")(lambda x, other: x.reshape(other.shape))
add("expand")(lambda x, shape, implicit=False: x.expand(shape))
add("expand_copy")(lambda x, shape, implicit=False: x.expand(shape).clone())
add("mT")(lambda x: x.mT)
add("numpy_T")(lambda x: x.permute(list(reversed(range(x.ndim)))))
add("copy")(lambda x, source: source.to(x.dtype).expand(x.shape).clone())
add("_to_copy")(lambda x, **settings: x.to(copy=True, **settings))
add("to")(lambda x, *like, **settings: x.to(*like, **settings))
add("_softmax")(lambda x, dim, widen: (x.float() if widen else x).softmax(dim))
add("_log_softmax")(lambda x, dim, widen: (x.float() if widen else x).log_softmax(dim))
add("_safe_softmax")(lambda x, dim: x.softmax(dim).where((x != -math.inf).any(dim, True), 0.0))
add("einsum")(lambda equation, operands, path=None: cp.einsum(equation, *operands))
add("tensordot")(lambda x, y, left, right: cp.tensordot(x, y, (left, right)))
add("meshgrid")(lambda parts, indexing="ij": cp.meshgrid(*parts, indexing=indexing))
add("broadcast_tensors")(lambda parts: cp.broadcast_tensors(*parts))
add("cartesian_prod")(lambda parts: cp.cartesian_prod(*parts))
add("cdist", "_cdist_forward")(lambda x, y, p=2.0, compute_mode=None: cp.cdist(x, y, p))
add("nonzero_numpy")(lambda x: x.nonzero(as_tuple=True))
add("_unique2")(lambda x, sorted=True, inverse=False, counts=False: x.unique(True, True, True))
add("index", "_unsafe_index")(lambda x, indices: x[_subscript(indices)])


def _subscript(indices: list[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


@add("index_put_")
def _put(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False) -> Tensor:
    if not accumulate:
        x[_subscript(indices)] = values
        return x
    places = cp.arange(x.numel()).reshape(x.shape)[_subscript(indices)]
    return x.copy_(x.flatten().index_put((places,), values, accumulate=True).reshape(x.shape))


add("index_put", "_unsafe_index_put")(lambda x, *others, **keywords: _put(x.clone(), *others, **keywords))


@add("slice")
def _slice(x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return x[*[slice(None)] * range(x.ndim)[dim], start : None if end == _END else end : step]


add("slice_copy")(lambda *arguments, **keywords: _slice(*arguments, **keywords).clone())

_NORMS = ("backward", "ortho", "forward")  # by how far the forward transform divides; the inverse reads them backwards


@add("_fft_r2c")
def _real_fft(x: Tensor, dims: list[int], norm: int, onesided: bool) -> Tensor:
    return (cp.fft.rfftn if onesided else cp.fft.fftn)(x, dim=dims, norm=_NORMS[norm])


@add("_fft_c2c")
def _complex_fft(x: Tensor, dims: list[int], norm: int, forward: bool) -> Tensor:
    return (cp.fft.fftn if forward else cp.fft.ifftn)(x, dim=dims, norm=_NORMS[norm if forward else 2 - norm])


@add("_fft_c2r")
def _inverse_real_fft(x: Tensor, dims: list[int], norm: int, last: int) -> Tensor:
    return cp.fft.irfftn(x, [*(x.shape[dim] for dim in dims[:-1]), last], dims, _NORMS[2 - norm])


@add("stft")
def _stft(
    x: Tensor, n_fft: int, hop: Any = None, length: Any = None, window: Any = None, *flags: Any, **named: Any
) -> Tensor:
    """The operator that is exported does no centring, which has been done before it."""
    settings = dict(zip(("normalized", "onesided", "return_complex"), flags)) | named
    return cp.stft(x, n_fft, hop, length, window, **{"center": False, **settings})


@add("higher_order.cond")
def _cond(condition: Any, operands: list[Any], *, graphs: list[Any]) -> list[Any]:
    return graphs[0 if condition else 1](*operands)


@add("higher_order.while_loop")
def _while(carried: list[Any], fixed: list[Any], *, graphs: list[Any]) -> list[Any]:
    for _ in range(MAX_LOOP_TURNS):
        if not graphs[0](*carried, *fixed)[0]:
            return carried
        carried = graphs[1](*carried, *fixed)
    raise ValueError(f"it has not ended after {MAX_LOOP_TURNS:,} turns")


@add("higher_order.map_impl")
def _map(rows: list[Tensor], fixed: list[Any], *, graphs: list[Any]) -> list[Tensor]:
    return [stack(parts) for parts in zip(*(graphs[0](*row, *fixed) for row in zip(*rows)))]


@add("higher_order.scan")
def _scan(carried: list[Tensor], rows: list[Tensor], fixed: list[Any], *, graphs: list[Any]) -> list[Tensor]:
    steps = []
    for row in zip(*rows):
        results = graphs[0](*carried, *row, *fixed)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return [*carried, *map(stack, zip(*steps))]


@add("higher_order.wrap_with_set_grad_enabled")
def _with_grad_mode(enabled: bool, *operands: Any, graphs: list[Any]) -> list[Any]:
    with contextlib.nullcontext() if enabled else set_grad_enabled(False):
        return graphs[0](*operands)


def _casts_here(node: Node) -> str | None:
    device, _, enabled = node.attributes["call"].arguments[:3]
    return "enabled" if enabled and device == "cpu" else None


@add("higher_order.wrap_with_autocast", check=_casts_here)
def _with_autocast(device: str, dtype: Any, enabled: bool, cached: Any, *operands: Any, graphs: list[Any]) -> list[Any]:
    return graphs[0](*operands)
