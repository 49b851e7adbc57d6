"""What the scripts that run under TensorFlow share: saving a function in each format, with its results."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def tokens(*shape, below=20):
    """Rows that end in padding, which is 0."""
    lengths = RANDOM.integers(2, shape[-1], (*shape[:-1], 1))
    return (RANDOM.integers(1, below, shape) * (np.arange(shape[-1]) < lengths)).astype(np.int32)


def record(folder, file, inputs, results, **facts):
    arrays = {f"in{i:03}": x for i, x in enumerate(inputs)}
    arrays |= {f"out{i:03}": np.asarray(y) for i, y in enumerate(results)}
    np.savez_compressed(folder / "io.npz", **arrays)
    case = {"load": [file], "reference": f"TensorFlow {tf.__version__}", **facts}
    (folder / "case.json").write_text(json.dumps(case))


def specs_of(inputs, batch=None):
    return [tf.TensorSpec((batch, *x.shape[1:]), x.dtype, name=f"x{i}") for i, x in enumerate(inputs)]


def exact_specs_of(inputs):
    return [tf.TensorSpec(x.shape, x.dtype, name=f"x{i}") for i, x in enumerate(inputs)]


def record_saved_model(folder, inputs):
    signature = (loaded := tf.saved_model.load(str(folder / "model"))).signatures["serving_default"]
    results = signature(**dict(zip(sorted(signature.structured_input_signature[1]), map(tf.constant, inputs))))
    record(folder, "model", inputs, [results[name] for name in sorted(results)], outputs=sorted(results))
    del loaded


def save_frozen(folder, concrete, inputs, text=False, lower=True):
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=lower)
    file, graph = "graph.pbtxt" if text else "graph.pb", frozen.graph.as_graph_def()
    tf.io.write_graph(graph, str(folder), file, as_text=text)
    results = dict(zip((y.op.name for y in frozen.outputs), tf.nest.flatten(concrete(*map(tf.constant, inputs)))))
    names = [node.name for node in graph.node if node.name in results]
    given = [inputs[int(node.name[1:])] for node in graph.node if re.fullmatch(r"x\d", node.name)]
    record(folder, file, given, [results[name] for name in names], outputs=names)


def record_tflite(folder, inputs, delegated=False, **facts):
    """Float inputs are quantised if the model takes integers. Only the delegate has MediaPipe's operators."""
    kernels = OpResolverType.AUTO if delegated else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(folder / "model.tflite"), experimental_op_resolver_type=kernels)
    slots, given = interpreter.get_input_details(), []
    if len(slots) > 1:
        by_name = sorted(range(len(slots)), key=lambda i: slots[i]["name"])
        inputs = [inputs[by_name.index(i)] for i in range(len(slots))]
    for slot, x in zip(slots, inputs):
        interpreter.resize_tensor_input(slot["index"], x.shape)
        scale, zero = slot["quantization"]
        if scale:
            bounds = np.iinfo(slot["dtype"])
            x = np.clip(np.round(x / scale + zero), bounds.min, bounds.max).astype(slot["dtype"])
        given.append(x)
    interpreter.allocate_tensors()
    for slot, x in zip(slots, given):
        interpreter.set_tensor(slot["index"], x)
    interpreter.invoke()
    results = [interpreter.get_tensor(slot["index"]) for slot in interpreter.get_output_details()]
    record(folder, "model.tflite", given, results, reference="LiteRT", **facts)


def save_tflite(folder, converter, inputs, precision="float32"):
    """`precision` may also be "float16", "weights" (int8 weights alone), "int8", "uint8", "int16", or "inner"
    (int8 between float inputs and outputs)."""
    if precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if precision.startswith(("in", "uint")):
        converter.representative_dataset = lambda: ([x[i : i + 1] for x in inputs] for i in range(len(inputs[0])))
    if "int" in precision:
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(precision)
    if precision == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    (folder / "model.tflite").write_bytes(converter.convert())
    inputs = [x[:1] for x in inputs] if converter.representative_dataset else inputs
    record_tflite(folder, inputs, tolerance=1e-3 if "float" in precision else 0.04)


def main(makers):
    """SCRIPT OUT [NAME...] makes the named cases, each in a folder of its own. `makers` is a dict, or one function."""
    root, names = Path(sys.argv[1]), sys.argv[2:]
    for name in names:
        folder = root / name
        if not (folder / "case.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state
            makers(name, folder) if callable(makers) else makers[name](folder)
