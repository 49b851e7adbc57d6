"""The pickle within a checkpoint: PyTorch's names for tensors and their parts, and whole objects."""

from __future__ import annotations

import collections
import enum
import inspect
import types
from collections.abc import Callable
from typing import Any

from .. import nn, optim
from .._base import dtypes
from .._base.device import Device
from .._base.dtypes import DType
from .._base.layout import strided
from .._base.sizes import Size
from .._core.tensor import Tensor, alias, make_tensor
from .._formats.plain_values import counts, expect
from .._formats.unpickler import LoadError, Maker, Unpickler, set_attributes
from ..nn.modules._function_layer import FunctionLayer
from . import _trust

# The dtypes that have a class of storage. Any other is saved as bytes.
STORAGE_CLASSES = {
    "bool": "BoolStorage", "uint8": "ByteStorage", "int8": "CharStorage", "int16": "ShortStorage",
    "int32": "IntStorage", "int64": "LongStorage", "float16": "HalfStorage", "bfloat16": "BFloat16Storage",
    "float32": "FloatStorage", "float64": "DoubleStorage", "complex64": "ComplexFloatStorage",
    "complex128": "ComplexDoubleStorage",
}  # fmt: skip
_STORED_TYPES = {"UntypedStorage": "uint8", **{storage: name for name, storage in STORAGE_CLASSES.items()}}
_LACKING = {
    "sparse": "sparse tensors", "_get_layout": "sparse tensors", "qtensor": "quantized tensors",
    "QInt": "quantized tensors", "QUInt": "quantized tensors", "nested": "nested tensors",
    "meta_tensor": "tensors without data", "float8": "8-bit floats", "float4": "4-bit floats",
    "complex32": "complex32 tensors",
}  # fmt: skip


def _tensor(value: Any) -> Tensor:
    if not issubclass(type(value), Tensor):
        raise TypeError(f"expected a tensor, not {type(value).__name__}")
    return value


def _with_attributes(tensor: Tensor, state: Any) -> Tensor:
    if type(state) is tuple:  # the attributes, and then the slots
        state = state[0]
    if state is not None:
        set_attributes(tensor, state, Tensor)
    return tensor


def _parameter(data: Any, requires_grad: Any = True, hooks: Any = None, state: Any = None) -> Tensor:
    return _with_attributes(nn.Parameter(_tensor(data), expect(requires_grad, bool)), state)


def _device(*arguments: Any) -> Device:
    return Device(*(expect(argument, str, int) for argument in arguments))


def _find_settings(layer: FunctionLayer) -> None:
    """PyTorch's layers do not list their settings. They are the attributes that the layer's function can take."""
    names = inspect.signature(getattr(type(layer), "_function", lambda: None)).parameters
    vars(layer)["_setting_names"] = tuple(name for name in names if name in vars(layer) and name != "training")


class CheckpointUnpickler(Unpickler):
    """`storage_of(dtype, key, location, count)` gives a storage, as a flat tensor. Its data may come later."""

    def __init__(self, storage_of: Callable[..., Tensor], weights_only: bool | None, encoding: str) -> None:
        super().__init__(encoding)
        self.storage_of, self.weights_only = storage_of, weights_only
        self.trusted = _trust.trusted_by_name()
        self._trusted_ids = set(map(id, self.trusted.values()))
        self._blank: dict[int, Any] = {}  # objects that await their state
        self._flipped: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}
        self.makers |= {
            "torch.Size": lambda sizes: Size(expect(size, int) for size in expect(sizes, tuple, list)),
            "torch._tensor._rebuild_from_type_v2": self._subclassed,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch._utils._rebuild_tensor": self._view,
            "torch._utils._rebuild_tensor_v2": self._view,
            "torch._utils._rebuild_tensor_v3": self._typed_view,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": self._moved,
            "torch.device": _device,
            "torch.nn.backends.thnn._get_thnn_function_backend": lambda: None,
            "torch.nn.parameter.Parameter": _parameter,
        }

    def persistent(self, identity: Any) -> Any:
        kind, *rest = expect(identity, tuple)
        if expect(kind, str) == "module":  # old files keep each class's source beside it
            return rest[0]
        dtype, key, location, count, *window = rest
        whole = self.storage_of(expect(dtype, DType), expect(key, str), expect(location, str), *counts([count]))
        if window and window[0] is not None:
            _, start, length = expect(window[0], tuple)
            return self._view(whole, start, (length,), (1,))
        return whole

    def _view(
        self,
        storage: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        requires_grad: Any = False,
        hooks: Any = None,
        flags: Any = None,
    ) -> Tensor:
        return self._typed_view(storage, offset, shape, strides, requires_grad, hooks, _tensor(storage).dtype, flags)

    def _typed_view(
        self,
        storage: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        requires_grad: Any,
        hooks: Any,
        dtype: Any,
        flags: Any = None,
    ) -> Tensor:
        if len(counts(shape)) != len(counts(strides)):
            raise ValueError(f"a tensor has the shape {shape} but the strides {strides}")
        layout, memory = strided(expect(dtype, DType), shape, strides, _tensor(storage).device), storage._storage
        start = storage._offset + counts([offset])[0] * dtype.itemsize if layout.numel else 0
        if start % dtype.itemsize or start + layout.span_bytes > memory.size:
            raise ValueError(f"a tensor {layout} at offset {offset} lies outside its storage of {memory.size} bytes")
        if flags is not None:
            flips = tuple(name for name in ("conj", "neg") if expect(flags, dict).get(name) is True)
            if (key := (memory, dtype, flips)) not in self._flipped:
                source = make_tensor(memory, layout.packed([memory.size // dtype.itemsize]))
                self._flipped[key] = source, source.new_empty(source.shape)
            memory = self._flipped[key][1]._storage
        return make_tensor(memory, layout, start).requires_grad_(expect(requires_grad, bool))

    def finish(self) -> None:
        """PyTorch conjugates and negates lazily, by flags. Once the data is there, that is carried out."""
        for (_, _, flips), (source, result) in self._flipped.items():
            for name in flips:
                source = getattr(source, name)()
            result.copy_(source)

    def _moved(self, data: Any, dtype: Any, device: Any, requires_grad: Any) -> Tensor:
        if _tensor(data).dtype is not dtype:
            raise ValueError(f"a tensor's data is {data.dtype}, which is not its own dtype")
        return alias(data).requires_grad_(expect(requires_grad, bool))

    def _subclassed(self, maker: Any, cls: Any, arguments: Any, state: Any) -> Tensor:
        if not (issubclass(type(cls), type) and issubclass(cls, Tensor)):
            raise TypeError("a tensor's class is not a subclass of Tensor")
        plain = _tensor(expect(maker, Maker).make(*expect(arguments, tuple)))
        return _with_attributes(alias(plain, cls).requires_grad_(plain.requires_grad), state)

    def find(self, module: str, name: str) -> Any:
        full = f"{module}.{name}"[:200]
        if module in ("torch", "torch.cuda", "torch.storage") and _STORED_TYPES.get(name, name) in dtypes.BY_NAME:
            return dtypes.by_name(_STORED_TYPES.get(name, name))
        if full == "torch.Tensor":
            return Tensor
        if full in self.trusted:
            return self.trusted[full]
        found = _trust.already_imported(module, name)
        if found is not None and (id(found) in self._trusted_ids or _trust.can_rebuild(found, self.weights_only)):
            return found
        if not self.weights_only and _trust.is_layer_function(found):
            return found
        if module.partition(".")[0] == "torch":
            for word, what in _LACKING.items():
                if word in name:
                    raise LoadError(f"it holds {what} ({full}), which Coldpress does not support")
        if _trust.can_rebuild(found, False):
            way_out = "Pass weights_only=False to have it rebuilt from its attributes, which runs no code."
        else:
            way_out = (
                "If you trust the file, import that and give it to coldpress.serialization.add_safe_globals([...]) "
                "first. Or save only tensors and plain data, such as a state_dict()."
            )
        raise LoadError(f"it refers to {full}, and loading never imports or runs what a file names. {way_out}")

    def is_trusted(self, value: Any) -> bool:
        return id(type(value)) in self._trusted_ids and not isinstance(value, Tensor)

    def create(self, factory: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Any:
        if id(factory) in self._trusted_ids:
            made = factory(*arguments) if keywords is None else factory.__new__(factory, *arguments, **keywords)
        elif not _trust.can_rebuild(factory, self.weights_only):
            raise TypeError(f"it calls a {type(factory).__name__}, which is not allowed")
        elif issubclass(factory, enum.Enum):
            return factory._value2member_map_[self._key(*arguments)]
        elif _trust.is_named_tuple(factory) and len(arguments) == len(factory._fields):
            return tuple.__new__(factory, arguments)
        elif keywords is None or keywords or arguments:
            raise LoadError(f"it would run {factory.__name__}'s constructor; if you trust it, use add_safe_globals")
        else:
            made = object.__new__(factory)
        if isinstance(made, nn.Module) and not vars(made):
            vars(made).update(vars(nn.Module()))  # files from PyTorch or another version may lack some registries
        self._blank[id(made)] = made
        return made

    def set_state(self, target: Any, state: Any) -> None:
        if self._blank.pop(id(target), None) is None or isinstance(target, Tensor):
            super().set_state(target, state)
        elif hasattr(type(target), "__setstate__"):  # trusted, or ours
            if not self.is_trusted(target):
                set_attributes(target, state)
                for group in expect(state.get("param_groups", []), list) if isinstance(target, optim.Optimizer) else ():
                    expect(group, dict, collections.OrderedDict)
            type(target).__setstate__(target, state)
            if isinstance(target, FunctionLayer) and "_setting_names" not in vars(target):
                _find_settings(target)
        else:
            attributes, slots = state if type(state) is tuple else (state, None)
            if attributes is not None:
                set_attributes(target, attributes)
            for name, value in ({} if slots is None else expect(slots, dict)).items():
                slot: Any = getattr(type(target), expect(name, str), None)
                expect(slot, types.MemberDescriptorType).__set__(target, value)
