"""ONNX's backend interface, as `onnx.backend.test.BackendTest` and other tools expect it of a module.

outputs = coldpress.onnx.backend.prepare(onnx.load("model.onnx")).run([x])
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.state import no_grad
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._formats.extras import required
from .._readers.loading import blaming, load_model
from .._readers.module import LoadedModel
from .._readers.onnx.reader import describe
from .._readers.onnx.tensors import Store, decode
from .._readers.protobuf import parse_into
from .._readers.table import as_array

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]  # fmt: skip
_onnx, _base = required("onnx"), required("onnx.backend.base")


def _taken(value: Any) -> Any:
    return decode(value, Store()) if isinstance(value, _onnx.TensorProto) else value


def _given(value: Any) -> Any:
    if isinstance(value, list):
        return [_given(item) for item in value]
    return as_array(value) if isinstance(value, (Tensor, np.generic)) else value


class BackendRep(_base.BackendRep):  # type: ignore[name-defined]
    """A prepared model. `module` is what `coldpress.load_model` would give."""

    def __init__(self, module: LoadedModel) -> None:
        self.module = module

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """From arrays, in order or by name, to a tuple of arrays that can also be indexed by name."""
        with no_grad():
            if isinstance(inputs, Mapping):
                results = self.module(**{name: _taken(value) for name, value in inputs.items()})
            else:
                results = self.module(*map(_taken, inputs if isinstance(inputs, Sequence) else [inputs]))
        outputs = _base.namedtupledict("Outputs", self.module.output_names)
        return outputs(*map(_given, results if isinstance(results, tuple) else [results]))


class Backend(_base.Backend):  # type: ignore[name-defined]
    """Runs ONNX models on Coldpress. An operator that it lacks raises an error that names it."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """`model` is a `ModelProto`, its bytes, or its path."""
        if not cls.supports_device(device):
            raise ValueError(f"the device {device!r} is not supported; use 'CPU'")
        if isinstance(model, (str, os.PathLike)):
            return BackendRep(load_model(model))
        with blaming("the ONNX model"):
            proto = parse_into(_onnx.ModelProto(), model) if isinstance(model, bytes) else model
            return BackendRep(LoadedModel(describe(proto), "onnx"))

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            return cls.supports_device(device) and bool(cls.prepare(model, device))
        except InputError:
            return False

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device).run(inputs)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one `NodeProto`, in the version `opset_version` if that is given."""
        helper, names = _onnx.helper, [name for name in node.input if name]
        values = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        typed = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            if isinstance(value, (np.ndarray, np.generic))
            else helper.make_empty_tensor_value_info(name)
            for name, value in values.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        versions = {node.domain: 1, "": kwargs.get("opset_version", _onnx.defs.onnx_opset_version())}
        imports = [helper.make_opsetid(*each) for each in versions.items()]
        model = helper.make_model(helper.make_graph([node], "node", typed, outputs), opset_imports=imports)
        return cls.run_model(model, values, device)


supports_device, prepare, is_compatible = Backend.supports_device, Backend.prepare, Backend.is_compatible
run_model, run_node = Backend.run_model, Backend.run_node
