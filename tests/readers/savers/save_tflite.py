"""Saves .tflite files with the operators that no converter writes from ordinary layers, one operator in each."""

import struct
from functools import partial

import flatbuffers
import numpy as np
import tensorflow as tf
import tf_keras
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tensorflow_saving import RANDOM, main, normal, record, record_tflite, save_tflite

STATE = "state"


def filled(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


def save_operators(folder, inputs, operators, outputs, **options):
    """An operator is (name, options, operands, shapes of its results). An operand is a tensor's number, an array,
    (STATE, shape) or None."""
    tensors, buffers, codes, nodes = [], [filled("Buffer")], [], []

    def tensor(shape, **fields):
        tensors.append(filled("Tensor", shape=list(shape), name=f"t{len(tensors)}", **fields))
        return len(tensors) - 1

    def operand(value):
        if isinstance(value, np.ndarray):
            buffers.append(filled("Buffer", data=np.frombuffer(value.tobytes(), np.uint8)))
            return tensor(value.shape, buffer=len(buffers) - 1, type=2 if value.dtype == np.int32 else 0)
        return tensor(value[1], isVariable=True) if isinstance(value, tuple) else -1 if value is None else value

    starts = [tensor(x.shape) for x in inputs]
    for name, settings, operands, shapes in operators:
        results = [tensor(shape) for shape in shapes]
        node = filled("Operator", opcodeIndex=len(codes), inputs=[*map(operand, operands)], outputs=results)
        if isinstance(settings, bytes):
            codes.append(filled("OperatorCode", builtinCode=32, deprecatedBuiltinCode=32, customCode=name))
            node.customOptions = list(settings)
        else:
            number = getattr(schema.BuiltinOperator, name)
            codes.append(filled("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127)))
            if settings is not None:
                node.builtinOptions = settings
                node.builtinOptionsType = getattr(schema.BuiltinOptions, type(settings).__name__[:-1])
        nodes.append(node)
    outputs = outputs or [node.outputs[0] for node in nodes]
    graph = filled("SubGraph", tensors=tensors, inputs=starts, outputs=outputs, operators=nodes)
    builder = flatbuffers.Builder()
    model = filled("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)
    builder.Finish(model.Pack(builder), b"TFL3")
    (folder / "model.tflite").write_bytes(builder.Output())
    record_tflite(folder, inputs, **options)


def detections(regular, folder):
    settings = {
        "max_detections": 6 if regular else 4,
        "max_classes_per_detection": 1,
        "detections_per_class": 3,
        "num_classes": 3,
    }
    settings |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.2, "use_regular_nms": regular}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors, scores = (RANDOM.uniform(0.2, 0.8, shape).astype(np.float32) for shape in ((40, 4), (1, 40, 4)))
    node = "TFLite_Detection_PostProcess", bytes(flexbuffers.Dumps(settings)), [0, 1, anchors * 0.5], [()] * 4
    save_operators(folder, [normal(1, 40, 4), scores], [node], [2, 3, 4, 5])


def mediapipe(folder):
    pool, half = struct.pack("<10i", 2, 2, 2, 2, 2, *[0] * 5), (1, 3, 4, 3)
    operators = [
        ("MaxPoolingWithArgmax2D", pool, [0], [half, half]),
        ("MaxUnpooling2D", pool, [1, 2], [(1, 6, 8, 3)]),
        (
            "Convolution2DTransposeBias",
            struct.pack("<3i", 1, 2, 2),
            [3, normal(2, 4, 4, 3), normal(2)],
            [(1, 12, 16, 2)],
        ),
    ]
    save_operators(folder, [normal(1, 6, 8, 3)], operators, [4], delegated=True)


def recurrent(folder):
    def lstm_weights(plain):
        size = 5 if plain else 3
        gates = [*(normal(5, 4) for _ in range(4)), *(normal(5, size) for _ in range(4))]
        gates += [None] * 3 if plain else [normal(5) for _ in range(3)]
        weights = [*gates, *(normal(5) for _ in range(4)), *([None] * 2 if plain else [normal(3, 5), normal(3)])]
        return [None if not plain and place in (0, 4, 8, 11) else each for place, each in enumerate(weights)]

    one_way = filled("UnidirectionalSequenceLSTMOptions", fusedActivationFunction=4, cellClip=0.9, projClip=1.5)
    two_way = filled("BidirectionalSequenceLSTMOptions", fusedActivationFunction=4, mergeOutputs=True, timeMajor=True)
    states = [(STATE, (2, 3)), (STATE, (2, 5))]
    both = [0, *lstm_weights(True), *lstm_weights(True), *[(STATE, (6, 5))] * 4, *[None] * 9]
    simple = [0, normal(5, 4), normal(5, 5), normal(5), (STATE, (2, 5))]
    for_each = [
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", one_way, [0, *lstm_weights(False), *states], [(2, 6, 3)]),
        ("BIDIRECTIONAL_SEQUENCE_LSTM", two_way, both, [(2, 6, 10)]),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", filled("SequenceRNNOptions", fusedActivationFunction=1), simple, [(2, 6, 5)]),
    ]
    save_operators(folder, [normal(2, 6, 4)], for_each, None)


def sparse(folder):
    model = tf_keras.Sequential([tf_keras.layers.Dense(width, input_shape=(16,)) for width in (32, 8)])
    for kernel, block in zip(model.weights[::2], (4, 1)):
        kept = RANDOM.random((kernel.shape[0] // block, kernel.shape[1])) < 0.2
        kernel.assign(normal(*kernel.shape) * kept.repeat(block, 0))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    save_tflite(folder, converter, [normal(2, 16)])


def flex(folder):
    """LiteRT alone cannot run TensorFlow's own operators, so the result is TensorFlow's."""
    function, x = tf.function(lambda x: tf.nn.max_pool3d(tf.math.erf(x), 2, 2, "SAME")), normal(1, 3, 4, 5, 2)
    concrete = function.get_concrete_function(tf.TensorSpec(x.shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], function)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    (folder / "model.tflite").write_bytes(converter.convert())
    record(folder, "model.tflite", [x], [function(x)])


MAKERS = {f"lite_{save.__name__}.tflite": save for save in (mediapipe, recurrent, sparse, flex)}
MAKERS |= {f"lite_detections_{way}.tflite": partial(detections, way == "regular") for way in ("regular", "fast")}

if __name__ == "__main__":
    main(MAKERS)
