"""The layers of a prototxt, in either syntax, as they stand in one phase."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from ..._formats.errors import InputError
from ..graph import Node
from ..limits import MAX_NODES, within
from .text import Message

DATA_LAYERS = ("Data", "ImageData", "HDF5Data", "MemoryData", "WindowData", "AnnotatedData", "DummyData", "Input")
_KINDS = """AbsVal Accuracy ArgMax BatchNorm Bias BNLL Concat ContrastiveLoss Convolution Crop Data Deconvolution
Dropout DummyData Eltwise ELU Embed EuclideanLoss Exp Flatten HDF5Data HDF5Output HingeLoss Im2col ImageData
InfogainLoss InnerProduct Input Log Loss LRN MemoryData MultinomialLogisticLoss MVN Parameter Pooling Power PReLU Python
Recurrent Reduction ReLU Reshape Scale Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax Split SPP TanH Threshold
Tile Transform WindowData"""
_BY_LETTERS = {kind.lower(): kind for kind in _KINDS.split()}
_SYNONYMS = {"ConvolutionDepthwise": "Convolution", "DepthwiseConvolution": "Convolution", "Normalization": "Normalize"}
_OTHER_BLOCKS = {
    "Deconvolution": ["convolution"], "Im2col": ["convolution"], "LSTM": ["recurrent"], "RNN": ["recurrent"],
    "Normalize": ["norm"], "ReLU6": ["relu"], "SoftmaxWithLoss": ["loss", "softmax"], "InfogainLoss": ["loss"],
    "SigmoidCrossEntropyLoss": ["loss"], "AnnotatedData": ["data"],
    "Convolution": ["convolutiondepthwise"],
}  # fmt: skip
_REPEATED = {
    "dim", "order", "coeff", "slice_point", "min_size", "max_size", "aspect_ratio", "variance", "mean_value",
    "data_filler", "ratio", "fixed_size", "fixed_ratio", "density",
}  # fmt: skip
_WINDOW = {"kernel_size", "stride", "pad", "dilation"}
_REPEATED_IN = {
    "Convolution": _WINDOW, "Deconvolution": _WINDOW, "Im2col": _WINDOW, "Crop": {"offset"}, "Proposal": {"scale"},
    "Input": {"shape"}, "DummyData": {"shape", "num", "channels", "height", "width"},
}  # fmt: skip
_COMMON_FIELDS = {
    "name", "type", "bottom", "top", "phase", "loss_weight", "param", "propagate_down", "include", "exclude",
    "blobs_lr", "weight_decay", "blob_share_mode", "engine",
}  # fmt: skip
_NETWORK_FIELDS = {
    "name", "input", "input_shape", "input_dim", "force_backward", "state", "debug_info", "layer", "layers", "engine",
    "mem_param",
}  # fmt: skip
_OLD_TRANSFORMS = ("scale", "mean_file", "crop_size", "mirror")


@dataclass
class Layer:
    """`node` reads the layer's bottoms, and after them its weights once they are known."""

    node: Node
    text: Message
    transform: dict[str, Any] = field(default_factory=dict)
    weights: list[str] = field(default_factory=list)

    def spec(self, index: int) -> Message:
        """The name, `lr_mult` and `decay_mult` of a weight."""
        specs = self.text.all("param")
        if index < len(specs) and isinstance(specs[index], Message):
            return specs[index]
        old = {"name": specs, "lr_mult": self.text.all("blobs_lr"), "decay_mult": self.text.all("weight_decay")}
        return Message({name: [values[index]] for name, values in old.items() if index < len(values)})


def _plain(message: Message, repeated: set[str]) -> dict[str, Any]:
    def value(item: Any) -> Any:
        return _plain(item, _REPEATED) if isinstance(item, Message) else item

    return {name: [*map(value, items)] if name in repeated else value(items[-1]) for name, items in message.items()}


def _proposal_settings(text: str) -> dict[str, Any]:
    """Faster R-CNN's layer is in Python, with a line of YAML such as `'feat_stride': 16`."""
    lines = (line.partition(":") for line in text.strip("{} \n").splitlines())
    given = {
        name.strip(" '\""): ast.literal_eval(value.replace("!!python/tuple", "").strip()) for name, _, value in lines
    }
    return {{"scales": "scale", "ratios": "ratio"}.get(name, name): value for name, value in given.items()}


def _layer(text: Message, is_old: bool) -> Layer:
    if "layer" in text:
        raise InputError("it has the syntax of 2013, with a `layer` in each `layers`; Caffe's own tools upgrade that")
    kind = text.one("type", "")
    if is_old:
        kind = {"SOFTMAX_LOSS": "SoftmaxWithLoss"}.get(kind) or _BY_LETTERS.get(kind.replace("_", "").lower(), kind)
    if not kind:
        raise InputError(f"the layer {text.one('name', '')!r} has no type")
    kind, unknown = _SYNONYMS.get(kind, kind), []
    settings: dict[str, Any] = {}
    repeated = (_REPEATED | _REPEATED_IN.get(kind, set())) - ({"coeff"} if kind == "Reduction" else set())
    for name in text.keys() - _COMMON_FIELDS:
        letters = name.removesuffix("_param").replace("_", "")
        if letters in (kind.lower(), *_OTHER_BLOCKS.get(kind, ())):
            settings |= _plain(text.block(name), repeated)
        elif letters not in _BY_LETTERS:  # Caffe overlooks the settings of another kind of layer
            unknown.append(name)
    if kind == "Python" and settings.get("layer") == "ProposalLayer":
        kind, settings = "Proposal", _proposal_settings(settings.get("param_str", ""))
    elif kind == "Python":
        unknown = [f"{settings.get('module')}.{settings.get('layer')}"]
    bottoms, tops = ([str(name) for name in text.all(side)] for side in ("bottom", "top"))
    layer = Layer(Node(kind, bottoms, tops, settings, text.one("name", ""), ", ".join(sorted(unknown))), text)
    if kind in DATA_LAYERS and kind not in ("Input", "DummyData"):
        layer.transform = {name: settings.pop(name) for name in _OLD_TRANSFORMS if name in settings}
        layer.transform |= _plain(text.block("transform_param"), _REPEATED)
    return layer


def _meets(state: Message, rule: Message) -> bool:
    level, stages = state.one("level", 0), set(state.all("stage"))
    return (
        rule.one("phase", state.one("phase", "")) == state.one("phase")
        and rule.one("min_level", level) <= level <= rule.one("max_level", level)
        and stages >= set(rule.all("stage"))
        and stages.isdisjoint(rule.all("not_stage"))
    )


def _is_included(layer: Message, state: Message) -> bool:
    if "include" in layer:
        return any(_meets(state, rule) for rule in layer.blocks("include"))
    return not any(_meets(state, rule) for rule in layer.blocks("exclude"))


def _declared_inputs(network: Message) -> list[Layer]:
    names, sizes = [str(name) for name in network.all("input")], network.all("input_dim")
    shapes = [{"dim": shape.all("dim")} for shape in network.blocks("input_shape")]
    shapes += [{"dim": sizes[start : start + 4]} for start in range(0, len(sizes), 4)]
    return [Layer(Node("Input", [], names, {"shape": shapes}, "input"), Message())] if names else []


def layers_of(network: Message, state: Message) -> list[Layer]:
    """`state` holds the phase, and any level and stages, which add to the network's own."""
    if "base_lr" in network or "max_iter" in network:
        raise InputError("it describes a solver, not a network; `coldpress train --solver` runs it")
    if unknown := network.keys() - _NETWORK_FIELDS:
        raise InputError(f"a network has no field `{min(unknown)}`")
    own = network.block("state")
    state = Message(
        {name: own.all(name) + state.all(name) for name in ("phase", "level", "stage") if name in own | state}
    )
    texts = [(text, name == "layers") for name in ("layers", "layer") for text in network.blocks(name)]
    within(len(texts), MAX_NODES, "the number of its layers")
    return _declared_inputs(network) + [_layer(text, is_old) for text, is_old in texts if _is_included(text, state)]
