"""Writes the samples here: python make.py"""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

HERE = Path(__file__).parent
CONVNET = """
<ir_version: 9, opset_import: ["" : 18]>
convnet (float[batch, 3, 8, 8] image) => (float[batch, 4] chances) {
    a = Conv <pads = [1, 1, 0, 0], strides = [2, 2]> (image, conv_weight, conv_bias)
    b = BatchNormalization (a, norm_scale, norm_shift, norm_mean, norm_variance)
    c = Relu (b)
    d = MaxPool <kernel_shape = [2, 2], ceil_mode = 1> (c)
    pooled = GlobalAveragePool (d)
    flat = Flatten (pooled)
    kept = Dropout (flat)
    scores = Gemm <transB = 1> (kept, head_weight, head_bias)
    chances = Softmax (scores)
}
"""
SEQUENCES = """
<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
sequences (float[length, batch, 3] x) => (float[batch, 4] y) {
    steps, last = GRU <hidden_size = 4, linear_before_reset = 1> (x, gru_in, gru_back)
    zero = Constant <value_ints = [0]> ()
    turns = Constant <value_int = 2> ()
    start = Squeeze (last, zero)
    y = Loop (turns, "", start) <body = turn (int64 number, bool on, float[batch, 4] state) => (bool more, next) {
        more = Identity (on)
        is_first = Less (number, turns)
        next = If (is_first) <
            then_branch = yes () => (mixed) { mixed = local.Mix <slope = 0.2> (state, mix_weight) },
            else_branch = no () => (same) { same = Identity (state) }
        >
    }>
}
<domain: "local", opset_import: ["" : 18]>
Mix <slope> (x, weight) => (y) {
    product = MatMul (x, weight)
    y = LeakyRelu <alpha: float = @slope> (product)
}
"""
SHAPES = {
    "convnet": {
        "conv_weight": (6, 3, 3, 3), "conv_bias": (6,), "head_weight": (4, 6), "head_bias": (4,),
        **{f"norm_{word}": (6,) for word in ("scale", "shift", "mean", "variance")},
    },
    "sequences": {"gru_in": (1, 12, 3), "gru_back": (1, 12, 4), "mix_weight": (4, 4)},
}  # fmt: skip

if __name__ == "__main__":
    chance = np.random.default_rng(0)
    for text in (CONVNET, SEQUENCES):
        model = onnx.parser.parse_model(text)
        for name, shape in SHAPES[model.graph.name].items():
            array = chance.uniform(0.5 if "variance" in name else -0.7, 0.7, shape).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        (HERE / model.graph.name).mkdir(exist_ok=True)
        onnx.save(model, HERE / model.graph.name / "model.onnx")
