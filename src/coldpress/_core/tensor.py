"""`Tensor`: a view of a storage, and its place on the tape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._base.device import Device
from .._base.dtypes import DType
from .._base.layout import Layout, MemoryFormat, TensorLayout, format_order
from .._base.sizes import Size, dimension
from .methods import TensorMethods
from .state import thread
from .storage import Storage, VersionCounter, new_storage

if TYPE_CHECKING:
    from .tape import Edge


class Tensor(TensorMethods):
    """An n-dimensional array with PyTorch's semantics. Make one with `tensor`, `zeros`, `randn` or `from_numpy`."""

    __slots__ = ("__dict__", "__weakref__", "_base", "_edge", "_layout", "_offset", "_requires_grad", "_storage")
    __array_priority__ = 1000  # NumPy's operators defer to ours
    __module__ = "coldpress"

    _storage: Storage
    _layout: Layout
    _offset: int  # in bytes
    _requires_grad: bool
    _edge: Edge | None  # the node that made it, and which of that node's outputs it is
    _base: Tensor | None  # the tensor that it is a view of, for autograd
    _base_edge: Edge | None = None  # the base's edge when `_edge` was made
    _counter: VersionCounter | None = None  # None means the storage's own
    _is_deferred = False  # whether a `fold` has still to compute it
    _grad: Tensor | None = None
    _shard: Any = None  # which rows of a larger tensor it holds, if that is spread over processes
    _hooks: dict[int, Any] | None = None
    _hooks_after_accumulating: dict[int, Any] | None = None

    is_mps = is_meta = is_mkldnn = is_nested = is_quantized = is_sparse = is_sparse_csr = is_xpu = False
    layout = TensorLayout.strided

    __hash__ = object.__hash__

    def __init_subclass__(cls, **options: Any) -> None:
        """No op asks a subclass what to do. One that expects it may be defined, since libraries do that on import,
        but can have no instances."""
        super().__init_subclass__(**options)
        for hook in ("__torch_function__", "__torch_dispatch__"):
            if vars(cls).get(hook) is not None:

                def refuse(*_: Any, hook: str = hook) -> None:
                    raise NotImplementedError(f"{cls.__name__}: tensor subclasses with {hook} are not supported")

                cls._storage = property(refuse, refuse)  # type: ignore[assignment]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """PyTorch calls this when it is handed one of ours, as happens in a program that is half ported."""
        raise NotImplementedError(
            f"PyTorch's {getattr(func, '__name__', func)} cannot take Coldpress tensors; change the remaining imports "
            "of torch, or start the program with `coldpress run`"
        )

    @property
    def shape(self) -> Size:
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def device(self) -> Device:
        return self._layout.device

    @property
    def is_cpu(self) -> bool:
        return self._layout.device.type == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self._layout.device.type == "cuda"

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def itemsize(self) -> int:
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._layout.numel * self._layout.dtype.itemsize

    @property
    def _version(self) -> int:
        return (self._counter or self._storage).version

    def dim(self) -> int:
        return len(self._layout.shape)

    ndimension = dim

    def size(self, dim: int | None = None) -> Any:
        shape = self._layout.shape
        return shape if dim is None else shape[self._existing("size", dim)]

    def stride(self, dim: int | None = None) -> Any:
        strides = self._layout.strides
        return strides if dim is None else strides[self._existing("stride", dim)]

    def _existing(self, op: str, dim: int) -> int:
        if not self._layout.shape:
            raise IndexError(f"{op}: dimension {dim} was given, but the tensor has no dimensions")
        return dimension(op, dim, len(self._layout.shape))

    def numel(self) -> int:
        return self._layout.numel

    nelement = numel

    def element_size(self) -> int:
        return self._layout.dtype.itemsize

    def storage_offset(self) -> int:
        return self._offset // self._layout.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self._layout.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self._layout.dtype.is_complex

    def is_contiguous(self, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> bool:
        if memory_format is MemoryFormat.contiguous_format:
            return self._layout.contiguous
        try:
            return self._layout.follows(format_order("is_contiguous", memory_format, self._layout))
        except RuntimeError:  # the format is for another rank
            return False

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._layout.shape[0]


_blank = object.__new__


def make_tensor(storage: Storage, layout: Layout, offset: int = 0, cls: type[Tensor] = Tensor) -> Tensor:
    tensor = _blank(cls)
    tensor._storage, tensor._layout, tensor._offset = storage, layout, offset
    tensor._requires_grad = False
    tensor._edge = tensor._base = None
    return tensor


def uninitialised(layout: Layout) -> Tensor:
    storage = new_storage(layout.span_bytes, layout.device)
    if thread.mode is not None:
        thread.mode.adopt(storage)
    return make_tensor(storage, layout)


def alias(tensor: Tensor, cls: type[Tensor] = Tensor) -> Tensor:
    """The same elements and version counter, off the tape."""
    result = make_tensor(tensor._storage, tensor._layout, tensor._offset, cls)
    if tensor._counter is not None:
        result._counter = tensor._counter
    return result


def is_tensor(obj: Any, /) -> bool:
    return isinstance(obj, Tensor)
