"""A recipe's network in one phase, with its data. The phases share weights by name."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._ops.creation import tensor
from ..._readers.caffe.network import DATA_LAYERS, Layer, layers_of
from ..._readers.caffe.operators import OPERATORS
from ..._readers.caffe.weights import STATISTICS, attach, describe, fill, fitted, slots
from ..._readers.graph import Array, Graph, Input, Node
from ..._readers.linking import Linker, Run
from ..._readers.module import UnsupportedModel
from . import feeds
from .settings import Network, Recipe


@dataclass
class Blob:
    """A weight, and the solver's memory of it."""

    value: Tensor
    lr_mult: float
    decay_mult: float
    history: list[Tensor] = field(default_factory=list)


@dataclass
class Store:
    """What the networks of one run share. `stored` holds the blobs that layers start from, if any."""

    seed: int
    stored: dict[str, list[Array]]
    blobs: dict[str, Blob] = field(default_factory=dict)


@contextlib.contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{culprit}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{culprit} has a setting that is missing or wrong ({error})") from error


class _Program:
    def __init__(self, graph: Graph, blobs: dict[str, Blob]) -> None:
        linker = Linker(OPERATORS)
        self.routine = linker.link(graph)
        self.weights = [blobs[weight.name].value for weight in linker.weights]

    def __call__(self, inputs: Sequence[Tensor], training: bool) -> list[Tensor]:
        return self.routine.run(Run(self.weights, {}, training), (), *inputs)


class Net:
    """`shown` names the tops that no layer reads. `start` is the number of the first batch."""

    def __init__(self, recipe: Recipe, network: Network, store: Store, number: int, start: int = 0) -> None:
        self.path, self.store, self.is_training = network.path, store, network.state.one("phase") == "TRAIN"
        self.name, self.batches = str(network.text.one("name", "")), network.batches
        self.graph, self.feeds, self.loss_weights = Graph(), list[feeds.Feed](), dict[str, float]()
        self.random = np.random.default_rng([store.seed, number])
        self.owners: dict[str, str] = {}
        self.samples: dict[str, Tensor] = {}  # one batch's blobs, which give each layer the shapes of its weights
        with _blaming(str(self.path)):
            self.layers = layers_of(network.text, network.state)
            lacking = (
                feeds.lacks(each) if each.node.operator in DATA_LAYERS else OPERATORS.lacks(each.node)
                for each in self.layers
            )
            if missing := collections.Counter(filter(None, lacking)):
                raise UnsupportedModel(missing)
        for layer in self.layers:
            with _blaming(f"{self.path}: the layer {layer.node.name!r}"):
                if layer.node.operator in DATA_LAYERS:
                    self._add_feed(feeds.Feed(layer, recipe, self.is_training, (store.seed, len(self.feeds)), start))
                else:
                    self._add_layer(layer)
        self.shown = [name for name in self.graph.unconsumed() if not name.endswith(" held")]
        self.graph.outputs = [*self.loss_weights, *self.shown]
        self.program = _Program(self.graph, store.blobs)
        self.samples.clear()

    def _add_feed(self, feed: feeds.Feed) -> None:
        self.feeds.append(feed)
        self.graph.inputs += map(Input, feed.node.outputs)
        self.samples |= zip(feed.node.outputs, map(tensor, feed.ahead))

    def _first_values(self, layer: Layer, wanted: Sequence[Any]) -> list[Array]:
        stored = self.store.stored.get(layer.node.name)
        if not stored:
            return [fill(layer.node.name, slot.shape, slot.filler, self.random) for slot in wanted]
        found = [fitted(array, slot.shape) for array, slot in zip(stored, wanted)]
        if len(stored) != len(wanted) or any(array is None for array in found):
            needed, given = (", ".join(describe(each.shape) for each in side) for side in (wanted, stored))
            raise InputError(
                f"its blobs are {needed or 'none'}, but the weights, which may be of another network, have {given}; "
                "rename the layer to learn it anew"
            )
        return [array for array in found if array is not None]

    def _add_layer(self, layer: Layer) -> None:
        node, start = layer.node, len(self.graph.nodes)
        if unknown := [name for name in node.inputs if name not in self.samples]:
            raise InputError(f"it reads {unknown[0]!r}, which no layer before it makes")
        bottoms = {name: self.samples[name] for name in node.inputs}
        wanted = slots(node, [tuple(bottoms[name].shape) for name in node.inputs], self.store.stored.get(node.name, ()))
        is_loss = node.operator.endswith("Loss")
        node.outputs = node.outputs or [node.name] * is_loss
        reads = list(node.inputs)
        for at, (name, passes) in enumerate(zip(reads, layer.text.all("propagate_down"))):
            if not passes:
                self.graph.nodes.append(Node("Detach", [name], [f"{name} held"]))
                node.inputs = [*node.inputs[:at], f"{name} held", *node.inputs[at + 1 :]]
        attach(self.graph, layer, wanted, self._first_values(layer, wanted), self.owners)
        node.inputs = reads
        for index, (name, slot) in enumerate(zip(layer.weights, wanted)):
            if name not in self.store.blobs:
                spec = layer.spec(index)
                rate = spec.one("lr_mult", 1.0) * (slot.name not in STATISTICS)
                value = tensor(self.graph.weights[name]).requires_grad_(rate != 0)
                self.store.blobs[name] = Blob(value, rate, spec.one("decay_mult", 1.0))
            if self.store.blobs[name].value.shape != self.graph.weights[name].shape:
                raise InputError(f"its {slot.name} has another shape in training")
        weights = {name: self.graph.weights[name] for name in layer.weights}
        alone = Graph(list(map(Input, bottoms)), list(node.outputs), self.graph.nodes[start:], weights)
        with no_grad():
            self.samples |= zip(node.outputs, _Program(alone, self.store.blobs)(list(bottoms.values()), False))
        shares = zip(node.outputs, layer.text.all("loss_weight") or [is_loss])
        self.loss_weights |= {top: float(share) for top, share in shares if share}

    def batch(self) -> list[Tensor]:
        found: list[Tensor] = []
        for feed in self.feeds:
            with _blaming(f"{self.path}: the layer {feed.node.name!r}"):
                found += map(tensor, feed.next())
        return found

    def __call__(self, batch: Sequence[Tensor]) -> tuple[Any, list[Tensor]]:
        """The loss, and the mean of each top that is shown."""
        tops = self.program(batch, self.is_training)
        loss = sum(top.sum() * share for top, share in zip(tops, self.loss_weights.values()))
        return loss, [top.detach().mean() for top in tops[len(self.loss_weights) :]]
