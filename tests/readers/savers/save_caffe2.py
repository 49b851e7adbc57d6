"""Saves models with the Caffe2 of PyTorch 1.9."""

from functools import partial

import numpy as np
from caffe2.python import brew, core, gru_cell, model_helper, rnn_cell, workspace
from caffe2.python.models import resnet, shufflenet
from caffe2.python.predictor import mobile_exporter
from saving import corners, integers, normal, record, run, uniform


def save(make, inputs, folder):
    workspace.ResetWorkspace()
    model, inputs = model_helper.ModelHelper(folder.name, arg_scope={"use_cudnn": False}), inputs()
    names = [model.net.AddExternalInput(f"data{index}") for index in range(len(inputs))]
    outputs = make(model, *names)
    outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
    model.net.AddExternalOutput(*outputs)
    workspace.RunNetOnce(model.param_init_net)
    weights = [blob for op in model.param_init_net.Proto().op for blob in op.output]
    for name in weights:
        shape = workspace.FetchBlob(name).shape
        spread = 1.2 / np.prod(shape[1:]) ** 0.5 if len(shape) > 1 else 0.2
        drawn = uniform(*shape) + 0.5 if name.endswith(("_riv", "_s")) else normal(*shape) * spread
        workspace.FeedBlob(name, drawn.astype("float32"))
    for name, x in zip(names, inputs):
        workspace.FeedBlob(name, x)
    workspace.RunNetOnce(model.net)
    results = [workspace.FetchBlob(name) for name in outputs]
    init, predict = mobile_exporter.Export(workspace, model.net, weights)
    predict.external_output[:] = [x for x in predict.external_output if x.startswith("_")] + list(map(str, outputs))
    (folder / "init_net.pb").write_bytes(init.SerializeToString())
    (folder / "predict_net.pb").write_bytes(predict.SerializeToString())
    record(folder, ["predict_net.pb", "init_net.pb"], inputs, results)


def weight(model, *shape, ending=""):
    return model.param_init_net.ConstantFill(
        [], model.net.NextName() + f"_w{np.random.randint(1e6)}{ending}", shape=shape
    )


def alexnet(m, x):
    x = brew.relu(m, brew.conv(m, x, "conv1", 3, 6, 5, stride=2), "conv1")
    x = brew.max_pool(m, brew.lrn(m, x, "norm1", size=5, alpha=0.1, beta=0.75, bias=1.0), "pool1", kernel=3, stride=2,
                      legacy_pad=3)  # fmt: skip
    x = brew.spatial_bn(m, brew.conv(m, x, "conv2", 6, 8, 3, pad=1, group=2), "bn", 8, is_test=True)
    x = brew.dropout(m, brew.fc(m, x, "fc6", 8 * 16, 10), "fc6_drop", is_test=True, ratio=0.5)
    return brew.softmax(m, brew.fc(m, x, "fc7", 10, 4), "prob")


def squeezenet(m, x):
    x = brew.relu(m, brew.conv(m, x, "squeeze", 3, 4, 1), "squeeze")
    x = brew.concat(m, [brew.conv(m, x, f"expand{k}", 4, 6, k, pad=k // 2) for k in (1, 3)], "fire")
    return brew.softmax(m, brew.average_pool(m, brew.conv(m, x, "last", 12, 5, 1), "pool", global_pooling=True), "prob")


def residual(m, x):
    builder = resnet.ResNetBuilder(m, brew.conv(m, x, "stem", 3, 8, 3), no_bias=True, is_test=True)
    builder.add_bottleneck(8, 4, 16, stride=2)
    builder.add_bottleneck(16, 8, 16, group=2)
    builder.add_simple_block(16, 16)
    return brew.fc(m, brew.average_pool(m, builder.prev_blob, "pool", global_pooling=True), "fc", 16, 5)


def shuffled(m, x):
    builder = shufflenet.ShuffleNetV2Builder(m, x, 3, 5, is_test=True)
    builder.prev_blob = brew.conv(m, x, "stem", 3, 8, 3)
    builder.add_spatial_ds_unit("down", 8, 16)
    builder.add_basic_unit("basic", 16)
    return builder.prev_blob


def detectron(m, x, about, anchors):
    n = m.net
    x = brew.conv(m, x, "stem", 3, 8, 3, pad=1, stride=4)
    x = n.Relu(n.AffineChannel([x, weight(m, 8, ending="_s"), weight(m, 8)]))
    scores, offsets = n.Sigmoid(brew.conv(m, x, "scores", 8, 3, 1)), n.Scale(brew.conv(m, x, "d", 8, 12, 1), scale=0.2)
    regions, _ = n.GenerateProposals([scores, offsets, about, anchors], 2, spatial_scale=0.25, pre_nms_topN=60,
                                     post_nms_topN=12, nms_thresh=0.6, min_size=2.0)  # fmt: skip
    pooled = n.RoIAlign([x, regions], 1, spatial_scale=0.25, pooled_h=2, pooled_w=2, sampling_ratio=2)
    deltas, classes = brew.fc(m, pooled, "deltas", 32, 12), n.Softmax(brew.fc(m, pooled, "classes", 32, 3))
    boxes = n.BBoxTransform([regions, deltas, about], 1, weights=[10.0, 10.0, 5.0, 5.0], apply_scale=False)
    return regions, *n.BoxWithNMSLimit([classes, boxes], 3, score_thresh=0.1, nms=0.5, detections_per_im=100)


def recurrent(m, x, lengths):
    n = m.net
    hidden = cell = gated = n.ExpandDims(brew.fc(m, n.ReduceMean(x, axes=[0], keepdims=0), "h0", 3, 4), dims=[0])
    for time, step in enumerate(n.Split(x, 3, axis=0)):
        now = n.ConstantFill([], shape=[1], value=time, dtype=core.DataType.INT32)
        gates = brew.fc(m, n.Concat([step, hidden], 2, axis=2)[0], f"lstm{time}", 7, 16, axis=2)
        hidden, cell = n.LSTMUnit([hidden, cell, gates, lengths, now], 2, forget_bias=1.0)
        gated = n.GRUUnit([gated, brew.fc(m, hidden, f"gru{time}", 4, 12, axis=2), lengths, now], 1)
    return gated, cell


def looped(m, x, lengths):
    first = m.net.ExpandDims(brew.fc(m, m.net.ReduceMean(x, axes=[0], keepdims=0), "h0", 3, 4), dims=[0])
    steps, last, _, cell = rnn_cell.LSTM(m, x, lengths, (first, m.net.Tanh(first)), 3, 4, "lstm", forward_only=True)
    return last, cell, gru_cell.GRU(m, steps, lengths, (first,), 4, 4, "gru")[0]


def attention(m, tokens):
    n = m.net
    x = n.Gather([weight(m, 20, 8), tokens])
    q, k, v = (brew.fc(m, x, name, 8, 8, axis=2) for name in "qkv")
    mixed = n.BatchMatMul([n.Softmax(n.Scale(n.BatchMatMul([q, k], trans_b=1), scale=0.35), axis=2), v])
    x = n.LayerNorm([n.Sum([x, mixed]), weight(m, 8), weight(m, 8)], 3, axis=2, elementwise_affine=True)[0]
    return n.ReduceMean(n.Gelu(x), axes=[1], keepdims=0)


def style(m, x):
    n = m.net
    x = brew.conv(m, n.PadImage(x, pads=[1, 1, 1, 1], mode="reflect"), "in", 3, 6, 3, stride=2)
    x = n.PRelu([brew.instance_norm(m, x, "norm", 6), weight(m, 6)])
    return n.Tanh(
        brew.conv_transpose(m, n.ResizeNearest(x, width_scale=2.0, height_scale=2.0), "up", 6, 3, 3, stride=2)
    )


def picture(size):
    return lambda: [normal(2, 3, size, size)]


def maps():
    return [normal(2, 4, 7, 8)]


def scene():
    anchors = np.array([[-4, -2, 7, 5], [-3, -3, 6, 6], [-2, -6, 5, 9]], "float32")
    return [normal(1, 3, 24, 32), np.array([[24, 32, 1]], "float32"), anchors]


def operators(make):
    return lambda m, *inputs: make(m.net, partial(weight, m), *inputs)


ARCHITECTURES = {
    "alexnet": (alexnet, picture(19)), "squeezenet": (squeezenet, picture(8)), "resnet": (residual, picture(12)),
    "shufflenet": (shuffled, picture(12)), "faster-rcnn": (detectron, scene), "style": (style, picture(8)),
    "recurrent": (recurrent, lambda: [normal(3, 2, 3), np.array([3, 2], "int32")]),
    "recurrent-network": (looped, lambda: [normal(3, 2, 3), np.array([3, 2], "int32")]),
    "attention": (attention, lambda: [integers(20, 2, 5)]),
}  # fmt: skip
UNARY = """Abs Sign Ceil Floor Sqr Sqrt Rsqrt Cube Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Reciprocal Negative
Erf Relu Sigmoid Softsign Softplus Swish Elu Selu LeakyRelu HardSigmoid ThresholdedRelu Logit Copy Alias StopGradient
Flatten FlattenToVec Shape Size NCHW2NHWC NHWC2NCHW Normalize NormalizeL1 Transpose ArgMax ArgMin ReduceFrontSum
ReduceBackMean"""
WINDOWS = [{"kernel": 3, "stride": 2, "pad": 1}, {"kernels": [2, 3], "strides": [2, 1], "pads": [0, 1, 1, 2]},
           {"kernel": 3, "stride": 2, "legacy_pad": 1}, {"kernel": 2, "stride": 2, "legacy_pad": 2},
           {"kernel": 3, "stride": 2, "pad": 1, "legacy_pad": 3}, {"kernel": 2, "stride": 2, "legacy_pad": 3},
           {"kernel_h": 2, "kernel_w": 3, "pad_t": 1, "pad_l": 0, "pad_b": 0, "pad_r": 1}]  # fmt: skip
OPERATORS = {
    "unary": (lambda n, w, x: [getattr(n, name)(x, 1) for name in UNARY.split()], lambda: [uniform(2, 3, 4, 5)]),
    "binary": (lambda n, w, x: [n.Add([x, w(4)], broadcast=1, axis=1), n.Mul([x, w(7, 8)], broadcast=1),
                                n.Sub([x, w(4, 1, 1)]), n.Div([x, w(1)], broadcast=1), n.Max([x, n.Sin(x)]),
                                n.Min([x, n.Sin(x)]), n.Mean([x, n.Sin(x)]), n.Pow(x, exponent=2.0),
                                n.GT([x, n.Sin(x)]), n.Where([n.LT([x, n.Cos(x)]), x, n.Cos(x)]),
                                n.Clip(x, min=0.0, max=0.5), n.Cast(x, to=core.DataType.INT32),
                                n.WeightedSum([x, w(1), n.Cos(x), w(1)])], maps),
    "pooling": (lambda n, w, x: [pool(x, **how) for pool in (n.MaxPool, n.AveragePool) for how in WINDOWS]
                + [n.AveragePool(x, count_include_pad=True, **WINDOWS[0]), n.MaxPool(x, order="NHWC", kernel=2)], maps),
    "convolutions": (lambda n, w,
        x: [n.Conv([x, w(3, 4, 2, 3), w(3)], **WINDOWS[1]), n.Conv([x, w(3, 4, 2, 2)], **WINDOWS[3]),
                                      n.Conv([x, w(5, 3, 3, 8), w(5)], order="NHWC", **WINDOWS[0]),
                                      n.Conv([x, w(2, 4, 2, 2)], kernel=2, dilation=2),
                                      n.ConvTranspose([x, w(4, 2, 3, 3), w(2)], adj=1, **WINDOWS[0]),
                                      n.ConvTranspose([x, w(4, 2, 2, 3), w(2)], **WINDOWS[1]),
                                      n.GroupNorm([x, w(4), w(4)], 1, group=2, is_test=True),
                                      n.FC([x, w(3, 56), w(3)], axis=2), n.FCTransposed([x, w(224, 3), w(3)])], maps),
    "shapes": (lambda n, w, x: [n.Reshape(x, 2, shape=[0, -1, 4])[0], n.Transpose(x, axes=[0, 2, 3, 1]),
                                n.Squeeze(n.ExpandDims(x, dims=[0, 3]), dims=[0]),
                                n.Concat([x, x], 2, axis=2, add_axis=1)[0], *n.Split(x, 2, axis=3, split=[3, 5]),
                                n.Slice(x, starts=[0, 1, 0, 0], ends=[-1, -2, -1, -1]), n.Tile(x, tiles=2, axis=1),
                                n.ChannelShuffle(x, group=2), n.Flatten(x, axis=2), n.ReduceMax(x, axes=[2]),
                                n.ReduceSum(x), n.ReduceL2(x, axes=[1, 3], keepdims=0), *n.TopK(x, 2, k=2),
                                n.PadImage(x, pad=2, value=1.0), n.PadImage(x, pad=1, mode="edge"),
                                n.ResizeNearest(x, width_scale=1.5, height_scale=0.6),
                                n.UpsampleBilinear(x, width_scale=2.0, height_scale=2.0)], maps),
    "lookups": (lambda n, w, i, k: [n.SparseLengthsSum([w(9, 3), i, k]), n.SparseLengthsMean([w(9, 3), i, k]),
                                    n.BatchGather([w(2, 9, 3), i]), n.MatMul([w(3, 4), w(3, 2)], trans_a=1)],
                lambda: [integers(9, 6), np.array([2, 0, 4], "int32")]),
    "regions": (lambda n, w, x, r: [n.RoIPool([x, r], 1, is_test=1, pooled_h=2, pooled_w=3, spatial_scale=0.5),
                                    n.RoIAlign([x, r], 1, pooled_h=2, pooled_w=2, spatial_scale=0.5, aligned=True)],
                lambda: [*maps(), np.concatenate([integers(2, 5, 1).astype("float32"), corners(5, 14)], 1)]),
}  # fmt: skip

if __name__ == "__main__":
    cases = {name: partial(save, *how) for name, how in ARCHITECTURES.items()}
    run({**cases, **{f"op-{name}": partial(save, operators(make), x) for name, (make, x) in OPERATORS.items()}})
