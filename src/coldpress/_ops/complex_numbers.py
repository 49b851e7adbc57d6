"""Complex tensors: making them, and taking them apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, float32, float64
from .._base.layout import Layout, MemoryFormat, strided
from .._core import dispatch
from .._core.dispatch import apply
from .._core.tensor import Tensor
from .._kernel.values import Complex, Value
from .comparison import where
from .elementwise import elementwise
from .expose import attach, method, method_only, on_tensor, require_same_dtype, require_tensor, synonyms, with_in_place
from .views import Viewed, view_op

__all__ = [
    "adjoint", "angle", "complex", "conj", "conj_physical", "imag", "is_complex", "is_conj", "is_floating_point",
    "isreal", "polar", "real", "resolve_conj", "resolve_neg", "sgn", "view_as_complex", "view_as_real",
]  # fmt: skip


@view_op(lambda grad, source: view_as_complex(grad.clone(memory_format=MemoryFormat.contiguous_format)))
def _view_as_real(x: Layout) -> Viewed:
    if not x.dtype.is_complex:
        raise RuntimeError(f"view_as_real: expected a complex tensor, not {x.dtype}")
    return x.as_real(), 0


@view_op(lambda grad, source: view_as_real(grad))
def _view_as_complex(x: Layout) -> Viewed:
    if x.dtype not in (float32, float64):
        raise RuntimeError(f"view_as_complex: expected float32 or float64, not {x.dtype}")
    if not x.shape or x.shape[-1] != 2:
        raise RuntimeError(f"view_as_complex: the last dimension must have size 2, not shape {tuple(x.shape)}")
    if x.strides[-1] != 1 or any(step % 2 and size > 1 for size, step in zip(x.shape[:-1], x.strides)):
        raise RuntimeError(f"view_as_complex: the last stride must be 1 and the others even, not {x.strides}")
    return strided(x.dtype.to_complex(), x.shape[:-1], [step // 2 for step in x.strides[:-1]], x.device), 0


@on_tensor
def view_as_real(input: Tensor) -> Tensor:
    """The same memory, with a last dimension that holds the real and the imaginary part."""
    return dispatch.view(_view_as_real, input)


@on_tensor
def view_as_complex(input: Tensor) -> Tensor:
    """Undoes `view_as_real`."""
    if input.storage_offset() % 2:
        raise RuntimeError(f"view_as_complex: the storage offset must be even, not {input.storage_offset()}")
    return dispatch.view(_view_as_complex, input)


@on_tensor
def real(input: Tensor) -> Tensor:
    """A view of the real parts."""
    return view_as_real(input).select(-1, 0) if input.is_complex() else input


@on_tensor
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    if not input.is_complex():
        raise RuntimeError(f"imag is not implemented for tensors with non-complex dtypes, such as {input.dtype}")
    return view_as_real(input).select(-1, 1)


def _assignable(part: Callable[[Tensor], Tensor]) -> property:
    def assign(input: Tensor, value: Any) -> None:
        part(input).copy_(value)

    return property(part, assign)


attach(_assignable(real), "real")
attach(_assignable(imag), "imag")


def _from_parts(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    require_same_dtype(op, real=inputs[0], imag=inputs[1])
    if inputs[0].dtype not in (float32, float64):
        raise RuntimeError(f"{op}: expected float32 or float64 tensors, not {inputs[0].dtype}")
    return None, inputs[0].dtype.to_complex()


@elementwise(_from_parts)
def _complex(x: Value, y: Value) -> Value:
    return Complex(x, y)


_complex.gradients(x=lambda grad: grad.real, y=lambda grad: grad.imag)


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + imag * 1j`."""
    return apply(_complex, (require_tensor("complex", "real", real), require_tensor("complex", "imag", imag)))


attach(view_as_real, "_view_as_real")  # the tape needs these two
attach(complex, "_with_imaginary")


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers with these magnitudes and angles."""
    require_same_dtype("polar", abs=require_tensor("polar", "abs", abs), angle=require_tensor("polar", "angle", angle))
    return complex(abs * angle.cos(), abs * angle.sin())


@elementwise()
def _conj(x: Complex) -> Value:
    return Complex(x.real, -x.imag)


_conj.gradients(x=lambda grad: conj(grad))


@method
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a new tensor; a real tensor itself."""
    return apply(_conj, (input,)) if input._layout.dtype.is_complex else input


@with_in_place
@method
def conj_physical(input: Tensor) -> Tensor:
    return conj(input)


@method
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since conjugation is never put off."""
    return input


resolve_neg = synonyms(resolve_conj, "resolve_neg")


@method
def is_conj(input: Tensor) -> bool:
    return False


attach(is_conj, "is_neg")
is_complex, is_floating_point = on_tensor(Tensor.is_complex), on_tensor(Tensor.is_floating_point)


@method
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions."""
    if input.ndim == 1:
        raise RuntimeError("adjoint: expected matrices, not a vector")
    return conj(input.mT if input.ndim else input)


def _conjugate_transpose(input: Tensor) -> Tensor:
    if input.ndim not in (0, 2):
        raise RuntimeError(f"H is only supported on matrices, not shape {tuple(input.shape)}; for batches, use mH")
    return adjoint(input)


attach(property(adjoint), "mH")
attach(property(_conjugate_transpose), "H")


@method
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is zero."""
    return imag(input) == 0 if input.is_complex() else input.new_ones(input.shape, dtype=bool)


@method
def angle(input: Tensor) -> Tensor:
    """The angle in radians: pi for a negative real number."""
    if input.is_complex():
        at_origin = input == 0  # where the gradient is taken to be zero
        x = real(input)
        return where(at_origin, imag(input).detach().atan2(x.detach()), imag(input).atan2(where(at_origin, 1, x)))
    x = input if input.is_floating_point() else input.to(dtypes.get_default_dtype())
    return where(x.isnan(), x.detach(), x.sign().clamp(max=0).abs() * math.pi)


@with_in_place
@method
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and 0 for 0."""
    if not input.is_complex():
        return input.sign()
    size = input.abs()
    return where(size == 0, 0, input / where(size == 0, 1, size))


@method_only
def cfloat(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    return input.to(dtypes.complex64, memory_format=memory_format)


@method_only
def cdouble(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    return input.to(dtypes.complex128, memory_format=memory_format)
