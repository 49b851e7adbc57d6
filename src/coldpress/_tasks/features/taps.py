"""Running a network only as far as some of its layers, and keeping what they give."""

from __future__ import annotations

import collections
import contextlib
import copy
import difflib
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ... import nn
from ..._base.trees import leaves
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._readers.graph import Graph, Node
from ..._readers.linking import choose_outputs
from ..._readers.module import LoadedModel
from ..._readers.table import as_tensor
from ..transplanting import last_product

_LISTED = 60


class _Enough(BaseException):
    """Ends the forward pass. It is no Exception, so that a model's own handlers let it by."""


def _no_layer(name: str, choices: Sequence[str]) -> InputError:
    near = difflib.get_close_matches(name, choices[:20_000], cutoff=0.5)
    depth = max((each.count(".") for each in choices), default=0)
    while depth and sum(each.count(".") <= depth for each in choices) > _LISTED:
        depth -= 1
    shown = [each for each in choices if each.count(".") <= depth][-_LISTED:] or choices[-_LISTED:]
    hint = f"The nearest are {', '.join(near)}. " if near else ""
    rest = f", and {len(choices) - len(shown):,} more that `--list` or `layer_names` gives" * (
        len(shown) < len(choices)
    )
    return InputError(f"the model has no layer {name!r}. {hint}The choices are {', '.join(shown)}{rest}")


def _kept(result: Any, name: str) -> Tensor:
    """The first tensor, as a copy, since what follows may write to it in place."""
    for leaf in leaves(result):
        if isinstance(leaf, Tensor):
            return leaf.clone()
    raise InputError(f"the layer {name!r} gives no tensor, but a {type(result).__name__}")


def _until(names: Sequence[str], found: dict[str, Tensor], run: Callable[[], Any]) -> list[Tensor]:
    with contextlib.suppress(_Enough):
        run()
    if missed := [name for name in names if name not in found]:
        raise InputError(f"the layer {missed[0]!r} did not run; choose one inside it, or one that the model calls")
    return [found[name] for name in names]


def module_layers(model: nn.Module) -> list[str]:
    return [name for name, _ in model.named_modules(remove_duplicate=False) if name]


def _use_of(model: nn.Module, name: str) -> tuple[nn.Module, int]:
    """A layer, and how many calls of it come first: `relu_1` is the second use of `relu`."""
    choices = module_layers(model)
    if name in choices:
        return model.get_submodule(name), 0
    if (again := re.fullmatch(r"(.+)_(\d{1,6})", name)) and again[1] in choices:
        return model.get_submodule(again[1]), int(again[2])
    raise _no_layer(name, choices)


class ModuleTaps:
    """Hooks are in place only during a call, so the model stays as it was for its other users."""

    def __init__(self, model: nn.Module, names: Sequence[str]) -> None:
        self.names = list(names)
        for name in names:
            _use_of(model, name)

    def __call__(self, model: nn.Module, inputs: Sequence[Any], named: dict[str, Any]) -> list[Tensor]:
        found: dict[str, Tensor] = {}
        calls: collections.Counter[str] = collections.Counter()
        caller = threading.get_ident()

        def tap(name: str, earlier: int) -> Callable[..., None]:
            def hook(layer: nn.Module, arguments: Any, result: Any) -> None:
                if threading.get_ident() == caller:
                    if calls[name] == earlier:
                        found[name] = _kept(result, name)
                    calls[name] += 1
                    if len(found) == len(self.names):
                        raise _Enough

            return hook

        with contextlib.ExitStack() as hooks:
            for name in self.names:
                layer, earlier = _use_of(model, name)
                hooks.enter_context(layer.register_forward_hook(tap(name, earlier)))
            return _until(self.names, found, lambda: model(*inputs, **named))


class HeadTap(ModuleTaps):
    """What enters the last linear layer to run; or with none, the model's result."""

    def __init__(self) -> None:
        self.names = ["the one before the classifier"]

    def __call__(self, model: nn.Module, inputs: Sequence[Any], named: dict[str, Any]) -> list[Tensor]:
        last: list[Tensor] = []
        caller = threading.get_ident()

        def hook(layer: nn.Module, arguments: Any) -> None:
            if threading.get_ident() == caller and arguments:
                last[:] = arguments[:1]

        with contextlib.ExitStack() as hooks:
            for layer in model.modules():
                if isinstance(layer, nn.Linear):
                    hooks.enter_context(layer.register_forward_pre_hook(hook))
            result = model(*inputs, **named)
        return [_kept(last or result, "output")]


def graph_layers(graph: Graph) -> list[str]:
    return list(dict.fromkeys(node.name or node.outputs[0] for node in graph.nodes if any(node.outputs)))


def _value_named(graph: Graph, name: str) -> str:
    """A layer's name comes before a value's, since in Caffe the blob `fc7` holds what `relu7` made of the layer's."""
    for node in graph.nodes:
        if node.name == name and node.outputs and name not in graph.aliases:
            return node.outputs[0]
    trial = copy.copy(graph)
    try:
        choose_outputs(trial, [name])
    except InputError:
        raise _no_layer(name, graph_layers(graph)) from None
    return trial.outputs[0]


def _writers(graph: Graph, values: Iterable[str]) -> list[int]:
    last = {name: number for number, node in enumerate(graph.nodes) for name in node.outputs}
    if stray := [value for value in values if value not in last]:
        raise InputError(f"{stray[0]!r} is an input or a weight, not a layer; choose among {graph_layers(graph)[-5:]}")
    return [last[value] for value in values]


class GraphTaps:
    """For another framework's model, whose layers are the nodes of a graph. `values` are the results wanted."""

    def __init__(self, graph: Graph, names: Sequence[str]) -> None:
        self.choices = graph_layers(graph)
        if names:
            self.values = [_value_named(graph, name) for name in names]
        else:
            self.values = [last[1] if (last := last_product(graph)) else graph.outputs[0]]
        self._nodes = _writers(graph, self.values)
        self.names = list(names) or [graph.nodes[self._nodes[0]].name or self.values[0]]

    def __call__(self, model: LoadedModel, inputs: Sequence[Any], named: dict[str, Any]) -> list[Tensor]:
        found: dict[str, Tensor] = {}
        wanted = [(name, model._graph.nodes[n], value) for name, n, value in zip(self.names, self._nodes, self.values)]

        def watch(node: Node, arguments: Any, results: Sequence[Any]) -> None:
            for name, writer, value in wanted:
                if writer is node and (place := node.outputs.index(value)) < len(results):
                    found[name] = _kept(as_tensor(results[place]), name)
            if len(found) == len(wanted):
                raise _Enough

        return _until(self.names, found, lambda: model._run(model._in_order(tuple(inputs), named), watch))
