"""The user's own network: `file.py:name`, or a model file that `load_model` opens.

Opening a run must not run code, so a run keeps such a network as ONNX.
"""

from __future__ import annotations

import importlib.util
import inspect
import io
import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

from .. import _aliases, nn
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .task import Task

OWN = "own"
_PYTHON = re.compile(r"(.+\.py)(?::(.*))?", re.I | re.S)
# What a constructor may call each thing that a task can tell it.
_SPELLINGS = {
    "outputs": "num_classes n_classes classes nclasses num_class num_labels num_outputs n_outputs out_features outputs "
    "output_dim output_size out_dim",
    "in_channels": "in_channels in_chans channels input_channels num_channels",
    "image_size": "image_size",
    "in_features": "in_features num_features n_features input_dim input_size in_dim num_inputs n_inputs",
    "vocab_size": "vocab_size vocabulary_size num_embeddings num_tokens n_tokens",
}


def is_code(spec: str | None) -> bool:
    return spec is not None and _PYTHON.fullmatch(spec) is not None


def is_own(spec: str | None) -> bool:
    """Whether `--model` names a file. Ask after looking among the built-in names."""
    return spec is not None and (is_code(spec) or Path(spec).exists() or bool(Path(spec).suffix) or "/" in spec)


def _blamed(path: Path, doing: str, error: BaseException) -> InputError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    lacks = f"; Coldpress does not have {name}" if (name := _aliases.lacking(error)) else ""
    return InputError(
        f"{path}{f', line {lines[-1]}' if lines else ''}: {doing}: {type(error).__name__}: {error}{lacks}"
    )


def _named_in(spec: str) -> tuple[Any, Path]:
    """What `file.py:name` stands for. In that file, `torch` means Coldpress."""
    file, name = _PYTHON.fullmatch(spec).groups()  # type: ignore[union-attr]
    path = Path(file).resolve()
    if not path.is_file():
        raise InputError(f"{file}: there is no such file")
    if "torch" not in sys.modules:
        _aliases.install()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    found: Any = importlib.util.spec_from_file_location(f"_coldpress_network_{path.stem}", path)
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise _blamed(path, "running it failed", error) from error
    classes = [
        key
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, nn.Module) and value.__module__ == found.name
    ]
    name = name or (classes[0] if len(classes) == 1 else "")
    if not hasattr(module, name):
        defined = f"; it defines {', '.join(classes)}" if classes else ""
        raise InputError(f"{file} has nothing named {name!r}{defined}" if name else f"give {file}:NAME{defined}")
    return getattr(module, name), path


def offered_arguments(maker: Any, offers: dict[str, Any]) -> dict[str, Any]:
    """Those of `offers` that a class or a function asks for, under its own names for them."""
    offered = {word: value for key, value in offers.items() for word in _SPELLINGS.get(key, key).split()}
    return {name: offered[name] for name in inspect.signature(maker).parameters if name in offered}


def _made(maker: Any, path: Path, offers: dict[str, Any]) -> nn.Module:
    if callable(maker) and not isinstance(maker, nn.Module):
        given = offered_arguments(maker, offers)
        try:
            maker = maker(**given)
        except Exception as error:
            names = ", ".join(_SPELLINGS.get(key, key).split()[0] for key in offers)
            raise _blamed(path, f"making the network failed (it may take {names})", error) from error
    if not isinstance(maker, nn.Module):
        raise InputError(
            f"{path}: expected a module, or a class or function that makes one, not {type(maker).__name__}"
        )
    return maker


def python_network(spec: str, offers: dict[str, Any]) -> nn.Module:
    return _made(*_named_in(spec), offers)


class _AsLogits(nn.Module):
    """Cross-entropy takes logits, and would learn slowly from a network that ends in softmax."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs).clamp(min=1e-30).log()


@no_grad()
def check_takes(network: nn.Module, spec: str, task: Task) -> Tensor:
    """The network's result for the task's example, if it is what the task needs."""
    inputs, outputs = task.example_inputs()[0], task.network_offers().get("outputs")
    shapes = " and ".join(str(tuple(each.shape)) for each in inputs)
    try:
        result = network.eval()(*inputs)
    except Exception as error:
        raise InputError(f"{spec} does not take a batch of shape {shapes}: {error}") from error
    if not isinstance(result, Tensor) or not result.ndim or len(result) != len(inputs[0]):
        gives = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise InputError(
            f"{spec} should give one tensor with a row for each example, but for {shapes} it gives {gives}"
        )
    if outputs is not None and result.shape[1:][-1:] != (outputs,):
        raise InputError(f"{spec} gives shape {tuple(result.shape)} for {shapes}, but the data needs {outputs} outputs")
    return result


def checked(network: nn.Module, spec: str, task: Task) -> nn.Module:
    """`network`, ready to be trained."""
    result = check_takes(network, spec, task)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise InputError(f"{spec} has no weights to train")
    ends_in_softmax = result.shape[-1] > 1 and result.min() >= 0 and (result.sum(-1) - 1).abs().max() < 1e-4
    return _AsLogits(network) if ends_in_softmax else network


def own_network(spec: str, task: Task) -> nn.Module:
    """The network that `--model` names, checked against the task. The task's `network` should be `OWN`."""
    if is_code(spec):
        return checked(python_network(spec, task.network_offers()), spec, task)
    from .transplanting import with_outputs

    return checked(with_outputs(spec, task.example_inputs()[0], task.network_offers().get("outputs")), spec, task)


def as_onnx(model: nn.Module, task: Task) -> bytes:
    from ..onnx import export

    inputs, free = task.example_inputs()
    with warnings.catch_warnings(action="ignore"), io.BytesIO() as file:
        export(model, inputs, file, input_names=list(free), dynamic_shapes=list(free.values()))
        return file.getvalue()


def stored_network(path: Path) -> nn.Module:
    from .._readers.loading import load_model

    return load_model(path)
