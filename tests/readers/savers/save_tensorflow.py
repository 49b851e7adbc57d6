"""Saves TensorFlow graphs: the old style of the zoos, functions with control flow, and tours of single operators."""

from functools import partial

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow_saving import (
    exact_specs_of,
    main,
    normal,
    record,
    record_saved_model,
    save_frozen,
    save_tflite,
    specs_of,
    tokens,
)
from tf_keras.src.layers.rnn import legacy_cells

v1, raw = tf.compat.v1, tf.raw_ops


def variable(*shape, name=None):
    return tf.Variable(normal(*shape) * 0.3, name=name)


def old_variable(name, *shape, shift=0.0):
    return v1.get_variable(name, initializer=normal(*shape) * 0.3 + np.float32(shift))


def old_convnet(x):
    """With the switch between training and testing that slim's models have."""
    training = v1.placeholder_with_default(False, (), "is_training")
    y = tf.nn.conv2d(x, old_variable("kernel", 3, 3, 3, 6), 2, "SAME")
    affine = old_variable("gamma", 6, shift=1), old_variable("beta", 6)
    running = old_variable("moving_mean", 6), old_variable("moving_variance", 6, shift=2)
    y = tf.cond(
        training,
        lambda: v1.nn.fused_batch_norm(y, *affine)[0],
        lambda: v1.nn.fused_batch_norm(y, *affine, *running, is_training=False)[0],
    )
    y = tf.nn.atrous_conv2d(tf.nn.lrn(tf.nn.relu6(y), 2), old_variable("atrous", 3, 3, 6, 4), 2, "SAME")
    y = tf.nn.max_pool2d(y, 3, 2, "SAME")
    y = tf.nn.bias_add(tf.reshape(y, (tf.shape(y)[0], -1)) @ old_variable("dense", 36, 5), old_variable("bias", 5))
    return [y]


def old_recurrent(ids):
    x, lengths = tf.gather(old_variable("table", 20, 4), ids), tf.math.count_nonzero(ids, 1, dtype=tf.int32)
    cells = legacy_cells.LSTMCell(5, use_peepholes=True), legacy_cells.GRUCell(3)
    outputs, states = v1.nn.bidirectional_dynamic_rnn(*cells, x, lengths, dtype=tf.float32)
    return [tf.concat(outputs, 2), states[0].c]


def old_detector(images):
    """The shape of the object-detection zoo: loops over the batch, suppression, padding and a second stage."""
    resized = tf.map_fn(lambda image: v1.image.resize_bilinear(image[None], (8, 8))[0], images)
    features = tf.nn.conv2d(resized, old_variable("kernel", 3, 3, 3, 5), 2, "SAME")
    rows = tf.sigmoid(tf.reshape(features, (-1, 16, 5)))

    def best(row):
        boxes, scores = tf.concat([row[:, :2] * 0.5, row[:, :2] * 0.5 + row[:, 2:4] * 0.5], 1), row[:, 4]
        likely = tf.reshape(tf.where(scores > 0.3), [-1])
        boxes, scores = tf.gather(boxes, likely), tf.gather(scores, likely)
        kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 6, 0.2))
        count = tf.shape(kept)[0]
        with tf.control_dependencies([tf.Assert(count <= 6, ["too many boxes"])]):
            return tf.cond(count > 4, lambda: kept[:4], lambda: tf.pad(kept, [[0, 4 - count], [0, 0]])), count

    boxes, counts = tf.map_fn(best, rows, fn_output_signature=(tf.float32, tf.int32))
    owners = tf.repeat(tf.range(tf.shape(images)[0]), 4)
    return [boxes, counts, tf.image.crop_and_resize(features, tf.reshape(boxes, (-1, 4)), owners, (2, 3))]


def old_nested_loops(x):
    def outer(i, total):
        def inner(j, y):
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: tf.tanh(y @ weight), lambda: y + x)

        return i + 1, total + tf.while_loop(lambda j, _: j < i, inner, (0, x))[1]

    weight = old_variable("weight", 4, 4)
    return [tf.while_loop(lambda i, _: i < 4, outer, (0, tf.zeros_like(x)))[1], tf.scan(tf.add, x)]


def save_old(build, make_inputs, form, folder):
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, v1.Session() as session, v1.variable_scope("net", use_resource=False):
        v1.set_random_seed(0)
        tf_keras.utils.set_random_seed(0)
        inputs = make_inputs()
        slots = [v1.placeholder(spec.dtype, spec.shape, spec.name) for spec in specs_of(inputs)]
        outputs = [tf.identity(y, f"y{i}") for i, y in enumerate(build(*slots))]
        session.run(v1.global_variables_initializer())
        results, names = session.run(outputs, dict(zip(slots, inputs))), [y.op.name for y in outputs]
        if form == "saved":
            file, by_name = "model", {f"x{i}": slot for i, slot in enumerate(slots)}
            v1.saved_model.simple_save(session, str(folder / file), by_name, dict(zip(names, outputs)))
        elif form == "meta":
            file = "model.meta"
            v1.train.Saver(save_relative_paths=True).save(session, str(folder / "model"))
        else:
            file = "graph.pbtxt" if form == "text" else "graph.pb"
            frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), names)
            tf.io.write_graph(frozen, str(folder), file, as_text=form == "text")
    v1.enable_control_flow_v2()
    record(folder, file, inputs, results, outputs=names)


class Control(tf.Module):
    def __init__(self):
        self.weight, self.bias = variable(4, 4, name="weight"), variable(4, name="bias")

    def __call__(self, x):
        steps, y = tf.TensorArray(tf.float32, 3, element_shape=x.shape), x
        for i in tf.range(3):
            y = tf.tanh(y @ self.weight) if i % 2 == 0 else y + self.bias
            steps = steps.write(i, y)
        return [steps.stack(), y * 2 if tf.reduce_sum(x) > 0 else -y]


def save_control(form, folder):
    module, inputs = Control(), [normal(3, 4)]
    specs = exact_specs_of(inputs) if form == "tflite" else specs_of(inputs)
    concrete = tf.function(module.__call__).get_concrete_function(*specs)
    if form == "saved":
        tf.saved_model.save(module, str(folder / "model"), concrete)
        record_saved_model(folder, inputs)
    elif form == "unsigned":
        module.__call__ = tf.function(lambda x, training: [y * (1 + training) for y in Control.__call__(module, x)])
        for training in (True, False):
            module.__call__.get_concrete_function(*specs, training)
        tf.saved_model.save(module, str(folder / "model"), signatures={})
        record(folder, "model", inputs, concrete(*map(tf.constant, inputs)))
    elif form == "tflite":
        save_tflite(folder, tf.lite.TFLiteConverter.from_concrete_functions([concrete], module), inputs)
    else:
        save_frozen(folder, concrete, inputs, lower=form == "frozen")


def arithmetic(x, y, ids, lite):
    m, positive = tf.math, tf.abs(x) + 0.5
    unary = [m.abs, m.ceil, m.cos, m.exp, m.floor, m.negative, m.round, m.sigmoid, m.sign, m.sin, m.square, m.tanh]
    unary += [tf.nn.elu, tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.gelu, tf.nn.softmax, tf.nn.log_softmax]
    unary += [m.softplus, tf.nn.silu, tf.zeros_like, tf.ones_like, partial(m.l2_normalize, axis=-1)]
    binary = [m.add, m.subtract, m.multiply, m.divide, m.maximum, m.minimum, m.squared_difference]
    binary += [m.floordiv, m.floormod, m.less, m.less_equal, m.greater, m.greater_equal, m.equal, m.not_equal]
    on_positive = [m.log, m.sqrt, m.rsqrt, m.reciprocal, m.log1p]
    if not lite:
        unary += [m.asinh, m.atan, m.cosh, m.erf, m.erfc, m.expm1, m.rint, m.sinh, m.tan, m.is_nan, m.is_finite]
        unary += [tf.nn.selu, tf.nn.softsign, tf.stop_gradient, tf.nn.l2_loss, partial(m.cumprod, exclusive=True)]
        binary += [m.divide_no_nan, m.multiply_no_nan, m.xdivy, tf.truncatemod]
        on_positive += [m.lgamma, m.digamma]
    results = [f(x) for f in unary] + [f(x, y) for f in binary] + [f(positive) for f in on_positive]
    for reduce in (m.reduce_sum, m.reduce_mean, m.reduce_max, m.reduce_min, m.reduce_prod):
        results += [reduce(x, [0, 2]), reduce(x, -1, keepdims=True), reduce(x)]
    results += [
        m.reduce_any(x > 1, 1),
        m.reduce_all(x > -1, 1),
        (x > 0) & (y > 0) | ~(x > 1),
        positive**y,
        m.atan2(x, x - 1),
    ]
    results += [m.argmax(x, 1), m.argmin(x, 2, tf.int32), m.add_n([x, x, positive]), ids // 3, (ids - 3) % 4]
    results += [m.cumsum(x, 1, exclusive=True, reverse=True), tf.clip_by_value(x, -0.5, 0.2), tf.cast(x * 3, tf.int32)]
    results += [tf.matmul(x, x, transpose_b=True), tf.einsum("abc,adc->abd", x, x), *m.top_k(x, 2)]
    results += [m.unsorted_segment_sum(x, [2, 0], 3), m.segment_sum(x, [0, 0]), m.reduce_mean(ids, 1)]
    if not lite:
        results += [m.unsorted_segment_max(x, [1, 1], 2), m.segment_mean(x, [0, 0]), tf.truncatediv(ids - 3, 2)]
        results += [tf.linalg.band_part(x, 1, 0), tf.linalg.diag_part(x), tf.abs(tf.signal.rfft(x))]
        results += [tf.quantization.fake_quant_with_min_max_args(x, -1, 2), tf.bitwise.bitwise_and(ids, 5)]
        results += [tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(y + x), x), m.bincount(ids)]
    return results


def shapes(x, y, ids, lite):
    results = [x[1], x[:, ::-1], x[..., None, 1:-1], x[:, -1, ::2], x[::-1, 2:0:-1], tf.slice(x, [0, 1, 0], [-1, 2, 3])]
    results += [*tf.split(x, 2, 2), *tf.split(x, [1, -1], 1), *tf.unstack(x, axis=1), tf.stack([x, x + 1], -1)]
    results += [tf.concat([x, x * 2], -2), tf.tile(x, [2, 1, 2]), tf.transpose(x), tf.squeeze(x[:1, :1]), x[:, None]]
    results += [tf.pad(x, [[0, 0], [1, 2], [2, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")]
    results += [tf.pad(x, [[1, 0], [0, 0], [0, 1]], constant_values=2), tf.reverse(x, [1]), tf.fill([2, 3], x[0, 0, 0])]
    results += [tf.gather(x, ids % 3, axis=1), tf.gather(x, ids % 3, axis=1, batch_dims=1), tf.gather_nd(x, [[1, 2]])]
    results += [tf.one_hot(ids, 4), tf.one_hot(ids, 6, 2.0, -1.0, 1), tf.where(x > 0, x, y), tf.where(x > 0)]
    results += [tf.broadcast_to(y, (2, 3, 4)), tf.range(ids[0, 0], 9, 2), tf.reverse_sequence(x, [2, 3], 1, 0)]
    results += [
        tf.scatter_nd([[2], [0]], x, [4, 3, 4]),
        *tf.unique(ids[0]),
        tf.linalg.diag(y),
        tf.boolean_mask(x, x > 0),
    ]
    results += [v1.where(ids[:, 0] > 2, x, -x), tf.linalg.set_diag(x, x[..., 0]), tf.sort(x), tf.argsort(x)]
    if not lite:
        results += [tf.tensor_scatter_nd_update(x, [[1, 2]], y[:1]), tf.tensor_scatter_nd_add(x, [[1, 2]], y[:1])]
        results += [tf.roll(x, 1, 2), tf.linspace(0.0, x[0, 0, 0], 4), tf.gather_nd(x, ids[:, :, None] % 3, 1)]
        results += [tf.dynamic_stitch([[0, 2], [1, 3]], [x, -x]), *tf.dynamic_partition(x, [1, 0], 2)]
        results += [tf.searchsorted(tf.sort(y), y), tf.sequence_mask(ids[0], 6), tf.size(x), tf.bitcast(ids, tf.uint8)]
    return results


DEQUANTISERS = ("MIN_COMBINED", "MIN_FIRST", "SCALED")


def lstm_operands():
    sizes = {"cs_prev": (8, 3), "h_prev": (8, 3), "w": (7, 12), "wci": (3,), "wcf": (3,), "wco": (3,), "b": (12,)}
    return {name: normal(*shape) for name, shape in sizes.items()}


def images(x, lite):
    levels = None if lite else tf.bitcast(np.uint8([0, 7, 130, 255]), tf.quint8)
    nn, kernel, corners = tf.nn, normal(3, 2, 4, 6), np.abs(normal(12, 2)) / 3
    boxes, scores = np.concatenate([corners, corners + 0.4], 1), tf.reshape(x, [-1])[:12]
    results = [nn.conv2d(x, kernel, 2, way) for way in ("SAME", "VALID", [[0, 0], [1, 2], [0, 1], [0, 0]])]
    results += [nn.conv2d(x, kernel, 1, "SAME", dilations=2), nn.conv2d(x, kernel[:, :, :2], 1, "SAME")]
    results += [nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME"), nn.conv1d(x[0], kernel[0], 2, "SAME")]
    results += [nn.conv2d_transpose(x, normal(3, 3, 2, 4), (2, 11, 16, 2), 2, "SAME"), nn.lrn(x, 1, 2, 0.3, 0.6)]
    results += [nn.conv2d_transpose(x, normal(3, 3, 2, 4), (2, 14, 17, 2), 2, "VALID"), nn.depth_to_space(x, 2)]
    results += [pool(x, (3, 2), 2, way) for pool in (nn.max_pool2d, nn.avg_pool2d) for way in ("SAME", "VALID")]
    results += [nn.conv3d(x[None], normal(2, 2, 3, 4, 2), [1, 1, 2, 2, 1], "SAME"), nn.space_to_depth(x, 2)]
    results += [tf.space_to_batch_nd(x, [2, 3], [[0, 0], [1, 0]]), tf.batch_to_space(x, [1, 2], [[0, 1], [1, 0]])]
    for resize in (v1.image.resize_bilinear, v1.image.resize_nearest_neighbor) + (v1.image.resize_bicubic,) * (
        not lite
    ):
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            results += [resize(x, (9, 5), **options), resize(x, (12, 16), **options)]
    results += raw.NonMaxSuppressionV4(
        boxes=boxes,
        scores=scores,
        max_output_size=12,
        iou_threshold=0.4,
        score_threshold=-1,
        pad_to_max_output_size=True,
    )[1:]
    if not lite:
        results += [tf.image.non_max_suppression(boxes, scores, 5, 0.4), v1.image.resize_area(x, (4, 3))]
        results += tf.image.non_max_suppression_with_scores(boxes, tf.abs(scores), 8, 0.5, 0.1, 0.3)
        results += tf.image.combined_non_max_suppression(
            np.stack([boxes, boxes / 2])[:, :, None], tf.reshape(x, (2, -1, 3))[:, :12], 3, 10, 0.4, 0.2
        )
        results += [
            tf.image.crop_and_resize(x, boxes[:3] * 1.5, [0, 1, 0], (3, 1), way) for way in ("bilinear", "nearest")
        ]
        results += [tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 2, 1], [1, 1, 2, 1], "SAME")]
        edges, settings = [[0, 0], [1, 2], [2, 0], [0, 0]], {"filter": kernel, "strides": [1] * 4, "padding": "VALID"}
        results += [raw.FusedResizeAndPadConv2D(input=x[:1], size=(9, 7), paddings=edges, mode="REFLECT", **settings)]
        results += [raw.SpaceToBatch(input=x, paddings=[[1, 1], [0, 0]], block_size=2)]
        results += [nn.dilation2d(x, kernel[..., 0], [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1])]
        results += [*raw.BlockLSTM(seq_len_max=np.int64(5), x=x[0], **lstm_operands(), use_peephole=True)][1::5]
        results += [raw.Dequantize(input=levels, min_range=-1.0, max_range=3.0, mode=way) for way in DEQUANTISERS]
        results += [pool(x[None], 2, 2, "SAME") for pool in (nn.max_pool3d, nn.avg_pool3d)]
        results += [tf.image.resize(x, (4, 5), way, antialias=True) for way in ("bilinear", "bicubic", "lanczos3")]
        results += [*nn.max_pool_with_argmax(x, 2, 2, "SAME"), *v1.nn.fused_batch_norm(x, normal(4), normal(4))]
    return results


def save_tour(tour, form, folder):
    inputs = [normal(2, 6, 8, 4)] if tour is images else [normal(2, 3, 4), normal(3, 4), tokens(2, 5, below=6)]
    function = tf.function(lambda *x: tour(*x, form == "tflite"), autograph=False)
    concrete = function.get_concrete_function(*exact_specs_of(inputs))
    if form == "tflite":
        save_tflite(folder, tf.lite.TFLiteConverter.from_concrete_functions([concrete], function), inputs)
    else:
        save_frozen(folder, concrete, inputs)


OLD = {
    old_convnet: lambda: [normal(2, 12, 11, 3)],
    old_recurrent: lambda: [tokens(3, 6)],
    old_detector: lambda: [normal(2, 12, 10, 3)],
    old_nested_loops: lambda: [normal(3, 4)],
}
MAKERS = {
    f"{build.__name__}.{form}": partial(save_old, build, inputs, form)
    for build, inputs in OLD.items()
    for form in ("frozen", "text", "saved", "meta")
}
MAKERS |= {
    f"control.{form}": partial(save_control, form) for form in ("saved", "unsigned", "frozen", "functions", "tflite")
}
MAKERS |= {
    f"{tour.__name__}.{form}": partial(save_tour, tour, form)
    for tour in (arithmetic, shapes, images)
    for form in ("frozen", "tflite")
}

if __name__ == "__main__":
    main(MAKERS)
