"""From layers to nodes. Beside each value goes the name of its mask, which Keras carries along unseen."""

from __future__ import annotations

import graphlib
import heapq
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph import Graph, Input, Node
from ..limits import MAX_NODES, within
from ..names import Names
from .description import CELLS, MODELS, Call, Layer, Link, found, mapped
from .functions import FUNCTIONS, SYNONYMS
from .operators import OPERATORS
from .weights import STATISTICS, slots

_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate", "Dot")
_KEEPS_MASK = re.compile(
    r"Dense|Activation|Identity|Softmax|Rescaling|ActivityRegularization|GaussianNoise|.*Dropout(\dD)?|.*R?e?LU"
    r"|(Batch|Layer|Unit|)Normalization"
)
_READS_MASK = ("GlobalAveragePooling1D", "Softmax")
# Settings that only matter in making or fitting a layer, or that its weights repeat.
_IDLE = re.compile(
    r"name|trainable|dtype|seed|.*(initializer|regularizer|constraint)|(batch_|batch_input_|query_|key_|value_)shape"
    r"|units|filters|kernel_size|depth_multiplier|groups|(in|out)put_(dim|length)|use_bias|center|implementation"
    r"|unit_forget_bias|unroll|use_cudnn|renorm_(momentum|clipping)|fused|synchronized|lora_\w+|softmax_robust_masking"
    r"|(num_\w*heads)|(key|value|head)_dim|use_(gate|scale)|flash_attention|shared_axes|output_shape|scale|mask_zero"
    r"|init_values|projection_dim|l[12]|autocast|fill_(mode|value)"
)


@dataclass
class Flow:
    name: str
    mask: str = ""


class Wiring:
    """`release` is that of the Keras that saved the model. Its rules for masks have changed several times."""

    def __init__(self, release: tuple[int, int], supplied: Mapping[str, Callable[..., Any]]) -> None:
        self.graph, self.release, self.version, self.supplied = Graph(), release, release[0], supplied
        self._sequences_keep_masks = release < (3, 16)
        self.fresh = Names().fresh
        self._weights: dict[int, str] = {}

    def add(self, operator: str, name: str, inputs: list[str], results: int = 1, **attributes: Any) -> list[str]:
        within(len(self.graph.nodes), MAX_NODES, "the number of its nodes")
        first = self.fresh(name)
        outputs = [first, *(self.fresh(f"{first}:{index}") for index in range(1, results))]
        self.graph.nodes.append(Node(operator, inputs, outputs, attributes))
        return outputs

    def one(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        return self.add(operator, name, list(inputs), **attributes)[0]

    def refuse(self, kind: str, setting: str, path: str, call: Call) -> list[Flow]:
        """What follows is still wired, so that all that is missing gets listed."""
        outputs = self.add(kind, path, [flow.name for flow in found(Flow, list(call))], 16)
        self.graph.nodes[-1].refused = setting
        return [Flow(name) for name in outputs]

    def weights(self, layer: Layer, path: str) -> list[str]:
        names = []
        for slot in slots(layer):
            array = layer.arrays.get(slot)
            if array is not None and id(array) not in self._weights:
                name = self._weights[id(array)] = self.fresh(f"{path}/{slot}")
                self.graph.weights[name], self.graph.roles[name] = (
                    array,
                    "buffer" if slot in STATISTICS else "parameter",
                )
            names.append("" if array is None else self._weights[id(array)])
        return names

    def settings(self, operator: str, config: dict[str, Any]) -> dict[str, Any]:
        """A setting that the operator does not know is kept, to be refused, unless it is switched off."""
        entry = OPERATORS.entries.get(operator)
        known = entry.keywords - {"training", "node"} if entry else ()
        idle: Any = (None, False, 0, [], {})
        chosen = {
            key: value
            for key, value in (
                config | {key: getattr(self, key) for key in ("version", "release") if key in known}
            ).items()
            if key in known or not (_IDLE.fullmatch(key) or (not isinstance(value, np.ndarray) and value in idle))
        }
        return {key: value for key, value in chosen.items() if key not in ("training", "node", "results")}

    def layer_node(self, layer: Layer, path: str, inputs: list[str], results: int = 1, **more: Any) -> list[str]:
        names = self.add(layer.kind, path, [*inputs, *self.weights(layer, path)], results)
        self.graph.nodes[-1].attributes = self.settings(layer.kind, layer.config | more)
        return names

    def model(self, model: Layer, prefix: str, given: list[Flow]) -> list[Flow]:
        if model.kind == "Sequential":
            for layer in model.parts:
                if layer.kind != "InputLayer":
                    given = self.layer(layer, prefix + layer.name, Call([given[0] if len(given) == 1 else given], {}))
            return given
        entries, ends = found(Link, model.config["input_layers"]), found(Link, model.config["output_layers"])
        calls = {(layer.name, turn): (layer, call) for layer in model.parts for turn, call in enumerate(layer.calls)}
        links = {key: found(Link, list(call)) for key, (_, call) in calls.items()}
        # Keras 2 counts a nested model's own wiring as its first call.
        skipped = dict.fromkeys((layer.name for layer in model.parts if layer.kind in MODELS), 1)
        skipped |= {link.layer: 0 for each in (ends, *links.values()) for link in each if not link.call}

        def key_of(link: Link) -> tuple[str, int]:
            return link.layer, link.call - skipped.get(link.layer, 0)

        results = {key_of(link): [flow] for link, flow in zip(entries, given, strict=True)}
        needs = {key: [key_of(link) for link in each] for key, each in links.items()}
        for key in _in_order(needs):
            if key not in results:
                layer, call = calls[key]
                filled = mapped(lambda link: results[key_of(link)][link.result], Link, list(call))
                results[key] = self.layer(layer, prefix + layer.name, Call(*filled))
        return [results[key_of(link)][link.result] for link in ends]

    def layer(self, layer: Layer, path: str, call: Call) -> list[Flow]:
        kind, keywords = layer.kind, {key: value for key, value in call.keywords.items() if value is not None}
        flows, call = found(Flow, [call.arguments, keywords.get("inputs")]), Call(call.arguments, keywords)
        if function := self.supplied.get(layer.name) or self.supplied.get(kind):
            return [Flow(self.one("Supplied", path, *(flow.name for flow in flows), function=function))]
        if kind in MODELS:
            results = self.model(layer, f"{path}/", flows)
            self.graph.aliases.setdefault(path, results[0].name)
            return results
        if kind == "TensorFlowOpLayer":
            return self._tensorflow_node(layer, path, flows)
        is_operation = self.version > 2 and "trainable" not in layer.config and "Dropout" not in kind
        if is_operation or kind in ("TFOpLambda", "SlicingOpLambda"):
            return self._function(layer, path, call)
        if kind == "Lambda":
            return self.refuse(kind, "its code is never run; give a function for it in `custom_objects`", path, call)
        if kind in (*CELLS, "RNN", "Bidirectional"):
            states = found(Flow, keywords.get("initial_state")) or flows[1:]
            x = Flow(flows[0].name) if states and self.version > 2 else flows[0]  # a mask goes only with a lone tensor
            return self._recurrent(layer, path, _masked(x, keywords.get("mask")), states)
        if kind == "TimeDistributed":
            rows = Flow(self.one("FoldTime", f"{path}/steps", flows[0].name))
            (inner, *_) = self.layer(layer.parts[0], f"{path}/{layer.parts[0].name}", Call([rows], {}))
            return [
                Flow(
                    self.one("UnfoldTime", path, inner.name, flows[0].name), flows[0].mask * self._sequences_keep_masks
                )
            ]
        if kind not in OPERATORS:
            return self.refuse(kind, "", path, call)
        if kind.endswith("Attention"):
            return self._attention(layer, path, call)
        return [self._merge(layer, path, flows) if kind in _MERGES else self._plain(layer, path, flows, keywords)]

    def _plain(self, layer: Layer, path: str, flows: list[Flow], keywords: dict[str, Any]) -> Flow:
        x, kind = _masked(flows[0], keywords.get("mask")), layer.kind
        inputs = [x.name, x.mask] if kind in _READS_MASK else [flow.name for flow in flows]
        mode = (
            {"always": True}
            if keywords.get("training") is True and OPERATORS.entries[kind].keywords & {"always"}
            else {}
        )
        if kind == "Masking" or (kind == "Embedding" and layer.config.get("mask_zero")):
            return Flow(*self.layer_node(layer, path, inputs, 2))
        (name,) = self.layer_node(layer, path, inputs, **mode)
        self.graph.nodes[-1].refused = "with a mask" if kind == "GroupNormalization" and x.mask else ""
        return Flow(name, x.mask if _KEEPS_MASK.fullmatch(kind) else "")

    def _merge(self, layer: Layer, path: str, flows: list[Flow]) -> Flow:
        """A step is kept if all the masks keep it; or, since Keras 3.4, if any does. Keras 3.0 kept no mask."""
        is_union = self.release >= (3, 4)
        names, masks, kind = [flow.name for flow in flows], [flow.mask for flow in flows], layer.kind
        if is_union and any(masks) and kind in ("Multiply", "Maximum", "Minimum"):
            name = self.one(f"Masked{kind}", path, *names, *masks)
        else:
            (name,) = self.layer_node(layer, path, names)
        present = [mask for mask in masks if mask]
        if (
            not present
            or kind == "Dot"
            or (3, 0) <= self.release < (3, 4)
            or (is_union and not all(masks) and kind != "Concatenate")
        ):
            return Flow(name)
        if kind == "Concatenate":
            return Flow(
                name,
                self.one(
                    "JoinMasks", f"{path}/mask", *names, *masks, axis=layer.config.get("axis", -1), is_union=is_union
                ),
            )
        for other in present[1:]:
            present[0] = self.one("tf.LogicalOr" if is_union else "tf.LogicalAnd", f"{path}/mask", present[0], other)
        return Flow(name, present[0])

    def _attention(self, layer: Layer, path: str, call: Call) -> list[Flow]:
        keywords = dict(call.keywords)
        parts = dict(zip(("query", "value", "key"), found(Flow, call.arguments))) | keywords
        masks = dict(zip(("query_mask", "value_mask"), keywords.get("mask") or ())) | keywords
        given = [
            _masked(parts.get(name, parts["value"]), masks.get(f"{name}_mask")) for name in ("query", "value", "key")
        ]
        inputs = [*(flow.name for flow in given), given[0].mask, given[1].mask]
        if layer.kind not in ("Attention", "AdditiveAttention"):
            inputs += [given[2].mask, self.operand(path, keywords.get("attention_mask"))]
        causal = bool(keywords.get("use_causal_mask") or layer.config.get("causal"))
        wants_scores = bool(keywords.get("return_attention_scores"))
        output, *scores = self.layer_node(
            layer, path, inputs, 1 + wants_scores, causal=causal, wants_scores=wants_scores
        )
        result = Flow(output, given[0].mask)
        if layer.kind == "MultiHeadAttention" and self.release >= (3, 8):
            for flow in found(Flow, [parts.get(name) for name in ("query", "value", "key")]):
                flow.mask = ""  # it takes the masks off its inputs, for their later readers too
        return [result, *map(Flow, scores)]

    def _recurrent(self, layer: Layer, path: str, x: Flow, states: list[Flow], **forced: Any) -> list[Flow]:
        config = layer.config | forced
        if layer.kind == "Bidirectional":
            return self._both_ways(layer, path, x, states)
        cells = [each for each in layer.walk() if each.kind not in ("RNN", "StackedRNNCells")]
        if lacking := [key for key in ("stateful", "time_major", "num_constants") if config.get(key)]:
            return self.refuse(layer.kind, lacking[0], path, Call([x], {}))
        rows, mask = x.name, x.mask
        ends: list[str] = []
        if config.get("go_backwards"):
            rows, mask = (name and self.one("Backwards", f"{path}/backwards", name) for name in (rows, mask))
        for cell in cells:
            if cell.kind.removesuffix("Cell") not in CELLS:
                return self.refuse(cell.kind, "", path, Call([x], {}))
            count, own = 1 + ("LSTM" in cell.kind), path if cell is layer else f"{path}/{cell.name}"
            starts = [*(flow.name for flow in states[len(ends) : len(ends) + count]), "", ""][:2]
            flags = dict.fromkeys(("go_backwards", "return_sequences", "return_state"), False)
            flags["zero_output_for_mask"] = config.get("zero_output_for_mask", False)
            inputs = [rows, mask, *starts, *self.weights(cell, own)]
            settings = self.settings(cell.kind, cell.config | flags)
            rows, *last = self.add(cell.kind, f"{own}/steps", inputs, 1 + count, **settings)
            ends += last
        whole = config.get("return_sequences")
        output = Flow(
            self.one("Identity" if whole else "LastStep", path, rows),
            x.mask if whole and self._sequences_keep_masks else "",
        )
        return [output, *map(Flow, ends if config.get("return_state") else ())]

    def _both_ways(self, layer: Layer, path: str, x: Flow, states: list[Flow]) -> list[Flow]:
        whole, half = bool(layer.parts[0].config.get("return_sequences")), len(states) // 2
        (forward, *forward_states), (backward, *backward_states) = (
            self._recurrent(part, f"{path}/{part.attribute}", x, starts, zero_output_for_mask=whole)
            for part, starts in zip(layer.parts, (states[:half], states[half:]))
        )
        names = [forward.name, self.one("Backwards", f"{path}/turned", backward.name) if whole else backward.name]
        if (mode := layer.config.get("merge_mode", "concat")) is not None:
            names = self.add(
                {"concat": "Concatenate", "sum": "Add", "ave": "Average", "mul": "Multiply"}[mode], path, names
            )
        return [*(Flow(name, forward.mask) for name in names), *forward_states, *backward_states]

    def operand(self, path: str, value: Any) -> str:
        """The name of a value that is given as a flow, as numbers, or as a list of both."""
        if value is None or isinstance(value, Flow):
            return value.name if value else ""
        if found(Flow, value):
            return self.one("tf.Pack", f"{path}/list", *(self.operand(path, item) for item in value))
        array, name = np.asarray(value), self.fresh(f"{path}/constant")
        self.graph.weights[name] = array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))
        if array.dtype.kind == "f" and array.ndim:
            self.graph.roles[name] = "buffer"
        return name

    def _function(self, layer: Layer, path: str, call: Call) -> list[Flow]:
        def op(operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> list[str]:
            known = operator.removeprefix("keras.") if operator.startswith("keras.") else f"tf.{operator}"
            names = [self.operand(path, value) for value in inputs]
            return self.add(
                known, path, names, results, **(attributes if "tf." in known else self.settings(known, attributes))
            )

        title = layer.config.get("function") if self.version < 3 else layer.kind
        function = FUNCTIONS.get(str(title).rpartition(".")[2].replace("_", "").lower())
        config = {key: value for key, value in layer.config.items() if key != "dtype" or title == "Cast"}
        given = (config if self.version > 2 else {}) | call.keywords
        keywords = {
            SYNONYMS.get(key, key): value for key, value in given.items() if value is not None and key != "name"
        }
        if function is None:
            return self.refuse(f"the function {title}", "", path, call)
        signature = inspect.signature(function)
        keywords = {key: value for key, value in keywords.items() if value is not False or key in signature.parameters}
        try:
            signature.bind(op, *call.arguments, **keywords)
        except TypeError as error:
            return self.refuse(f"the function {title}", str(error), path, call)
        mask = call.arguments[0].mask if self.version < 3 and isinstance(call.arguments[0], Flow) else ""
        return [Flow(name, mask) for name in function(op, *call.arguments, **keywords)]

    def _tensorflow_node(self, layer: Layer, path: str, flows: list[Flow]) -> list[Flow]:
        """Before 2.4, Keras kept the operator's own node, in protobuf's JSON."""
        from ..tensorflow.messages import attributes_from_json

        node, inputs = layer.config["node_def"], [flow.name for flow in flows]
        for place, value in sorted((int(place), value) for place, value in layer.config.get("constants", {}).items()):
            inputs.insert(place, self.operand(path, value))
        outputs = self.add(f"tf.{node['op']}", path, inputs)
        attributes = self.graph.nodes[-1].attributes = attributes_from_json(node.get("attr", {}))
        count = within(attributes.get("num_split") or attributes.get("num") or 1, 1 << 16, "the number of pieces")
        outputs += [self.fresh(f"{path}:{index}") for index in range(1, count)]
        return list(map(Flow, outputs))

    def inputs(self, model: Layer) -> list[Flow]:
        by_name = {layer.name: layer for layer in model.parts}
        if model.kind != "Sequential":
            return [self._input(by_name[link.layer], link.layer) for link in found(Link, model.config["input_layers"])]
        first = model.parts[0]
        return [self._input(first, first.name if first.kind == "InputLayer" else f"{first.name}_input")]

    def _input(self, layer: Layer, name: str) -> Flow:
        dtype, shape = (
            layer.config.get("dtype"),
            layer.config.get("batch_shape") or layer.config.get("batch_input_shape"),
        )
        kind = (
            object if dtype == "string" else dtype if str(dtype) in np.sctypeDict and dtype != "float16" else "float32"
        )
        self.graph.inputs.append(Input(self.fresh(name), np.dtype(kind), shape))
        return Flow(self.graph.inputs[-1].name)


def _in_order(needs: dict[Any, list[Any]]) -> Iterator[Any]:
    """As near to the file's order, in which Keras runs them, as the calls allow."""
    sorter, places = graphlib.TopologicalSorter(needs), {key: place for place, key in enumerate(needs)}
    ready: list[tuple[int, Any]] = []
    sorter.prepare()
    while sorter.is_active():
        for key in sorter.get_ready():
            heapq.heappush(ready, (places.get(key, -1), key))
        yield (key := heapq.heappop(ready)[1])
        sorter.done(key)


def _masked(flow: Flow, mask: Any) -> Flow:
    given = found(Flow, mask)
    return Flow(flow.name, given[0].name) if given else flow
