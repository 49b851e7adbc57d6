"""Saves models with MXNet 1.9, through Gluon and through Module."""

from functools import partial

import mxnet as mx
import numpy as np
from mxnet.gluon import nn, rnn
from mxnet.gluon.model_zoo import vision
from saving import corners, integers, normal, record, run, uniform

S = mx.sym


def drawn(name, shape):
    if name.endswith(("_var", "gamma")):
        return uniform(*shape) + 0.5
    return normal(*shape) * (1.2 / np.prod(shape[1:]) ** 0.5 if len(shape) > 1 else 0.2)


def gluon(make, inputs, folder):
    net, inputs = make(), inputs()
    net.initialize()
    net.hybridize()
    arrays = [mx.nd.array(x, dtype=x.dtype) for x in inputs]
    net(*arrays)
    for name, parameter in net.collect_params().items():
        parameter.set_data(mx.nd.array(drawn(name, parameter.shape)))
    outputs = net(*arrays)
    net.export(str(folder / "net"))
    outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]
    record(folder, ["net-symbol.json", "net-0000.params"], inputs, [y.asnumpy() for y in outputs])


def module(make, inputs, folder):
    inputs = inputs()
    given = {f"data{index}": mx.nd.array(x, dtype=x.dtype) for index, x in enumerate(inputs)}
    symbol = make(*[S.var(name) for name in given])
    symbol = S.Group(list(symbol)) if isinstance(symbol, (list, tuple)) else symbol
    shapes, types = {k: v.shape for k, v in given.items()}, {k: v.dtype for k, v in given.items()}
    bound = symbol.simple_bind(mx.cpu(), grad_req="null", type_dict=types, **shapes)
    weights = {k: v for k, v in bound.arg_dict.items() if k not in given and not k.endswith("label")}
    for name, array in {**weights, **bound.aux_dict}.items():
        array[:] = drawn(name, array.shape)
    outputs = bound.forward(is_train=False, **given)
    mx.model.save_checkpoint(str(folder / "net"), 3, symbol, weights, bound.aux_dict)
    record(folder, ["net-symbol.json", "net-0003.params"], inputs, [y.asnumpy() for y in outputs])


def sequence(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


class Transformer(nn.HybridBlock):
    """A BERT layer as GluonNLP writes it."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(30, 16), nn.Embedding(12, 16), nn.LayerNorm(epsilon=1e-12)
        self.project, self.out = nn.Dense(48, flatten=False), nn.Dense(16, flatten=False)
        self.feed = sequence(nn.Dense(32, flatten=False), nn.GELU(), nn.Dropout(0.1), nn.Dense(16, flatten=False))
        self.pool = nn.Dense(4, activation="tanh")

    def hybrid_forward(self, F, tokens, lengths):
        steps = F.contrib.arange_like(tokens, axis=1)
        x = self.norm(F.broadcast_add(self.words(tokens), self.places(steps).expand_dims(0))).transpose((1, 0, 2))
        packed = self.project(x)
        scores = F.contrib.interleaved_matmul_selfatt_qk(packed, heads=4)
        valid = F.broadcast_add(lengths.reshape((-1, 1)), F.zeros_like(steps).reshape((1, -1)))
        valid = F.broadcast_axis(valid.expand_dims(1), axis=1, size=4).reshape((-1, 0), reverse=True)
        weights = F.softmax(scores, length=valid.astype("int32"), use_length=True)
        x = x + self.out(F.contrib.interleaved_matmul_selfatt_valatt(packed, weights, heads=4))
        x = F.SequenceMask(x + self.feed(x), lengths, use_sequence_length=True).transpose((1, 0, 2))
        return x, self.pool(x.slice(begin=(0, 0, 0), end=(None, 1, None)))


class Attention(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.project, self.encode = nn.Dense(24, flatten=False), rnn.GRU(4, layout="NTC", bidirectional=True)

    def hybrid_forward(self, F, x):
        parts = F.split(self.project(self.encode(x)), 3, axis=-1)
        q, k, v = (p.reshape((0, 0, 2, -1)).transpose((0, 2, 1, 3)).reshape((-3, -2)) for p in parts)
        mixed = F.batch_dot(F.softmax(F.batch_dot(F.contrib.div_sqrt_dim(q), k, transpose_b=True)), v)
        return mixed.reshape((-4, -1, 2, 0, 0)).swapaxes(1, 2).reshape((0, 0, -3))


def unit(x, filters, name, kernel=3, stride=1, **more):
    x = S.Convolution(
        x, num_filter=filters, kernel=(kernel,) * 2, stride=(stride,) * 2, pad=(kernel // 2,) * 2, name=name, **more
    )
    return S.Activation(S.BatchNorm(x, name=name + "_bn"), act_type="relu")


def ssd(x):
    classes, offsets, anchors = [], [], []
    for level in range(2):
        x = unit(x, 8, f"level{level}", stride=2)
        head = partial(S.Convolution, S.L2Normalization(x, mode="channel"), kernel=(3, 3), pad=(1, 1))
        classes.append(head(num_filter=12).transpose((0, 2, 3, 1)).flatten())
        offsets.append(head(num_filter=16).transpose((0, 2, 3, 1)).flatten())
        anchors.append(S.contrib.MultiBoxPrior(x, sizes=(0.2 + level / 3, 0.3), ratios=(1, 2, 0.5), clip=bool(level)))
    scores = S.SoftmaxActivation(S.concat(*classes).reshape((0, -1, 3)).transpose((0, 2, 1)), mode="channel")
    return S.contrib.MultiBoxDetection(scores, S.concat(*offsets), S.concat(*anchors), nms_threshold=0.4, nms_topk=-1)


def yolo(x):
    coarse = unit(unit(x, 8, "a", stride=2), 8, "b", stride=2)
    fine = S.slice_like(coarse.repeat(2, axis=-1).repeat(2, axis=-2), unit(x, 4, "c", stride=2) * 0, axes=(2, 3))
    cells = S.Convolution(fine, num_filter=16, kernel=(1, 1)).reshape((0, 16, -1)).transpose((0, 2, 1))
    cells = cells.reshape((0, -1, 8))
    centres, sizes = S.sigmoid(cells.slice_axis(-1, 0, 2)) * 16, S.exp(cells.slice_axis(-1, 2, 4)) * 2
    scores = S.broadcast_mul(S.sigmoid(cells.slice_axis(-1, 5, None)), S.sigmoid(cells.slice_axis(-1, 4, 5)))
    rows = [scores.argmax(-1, keepdims=True), scores.max(-1, keepdims=True), centres - sizes, centres + sizes]
    kept = S.contrib.box_nms(S.concat(*rows, dim=-1), overlap_thresh=0.45, valid_thresh=0.01, topk=60, id_index=0)
    return kept.slice_axis(1, 0, 40)


def faster_rcnn(x, about):
    x = unit(unit(x, 8, "a", stride=2), 8, "b", stride=2)
    scores = S.Convolution(x, num_filter=12, kernel=(1, 1)).reshape((0, 2, -1, 0))
    scores = S.softmax(scores, axis=1).reshape((0, 12, -1, 0))
    offsets = S.Convolution(x, num_filter=24, kernel=(1, 1)) * 0.3
    settings = {"rpn_pre_nms_top_n": 80, "rpn_post_nms_top_n": 10, "rpn_min_size": 2, "feature_stride": 4}
    regions = S.contrib.Proposal(scores, offsets, about, scales=(2, 4), ratios=(0.5, 1, 2), **settings)
    return regions, S.FullyConnected(S.ROIPooling(x, regions, (3, 3), 0.25), num_hidden=5)


def fcn(x):
    y = S.Pooling(unit(x, 8, "a"), kernel=(3, 3), stride=(2, 2), pool_type="max", pooling_convention="full")
    y = S.Deconvolution(unit(y, 8, "b", num_group=2), num_filter=3, kernel=(4, 4), stride=(2, 2), adj=(1, 1))
    return S.SoftmaxOutput(S.Crop(y, x, offset=(1, 1)), multi_output=True, name="softmax")


def lenet(x):
    y = S.Pooling(S.tanh(S.Convolution(x, num_filter=4, kernel=(3, 3))), kernel=(2, 2), stride=(2, 2), pool_type="avg")
    y = S.Dropout(S.LeakyReLU(unit(y, 6, "second"), act_type="prelu"), p=0.2)
    return S.SoftmaxOutput(S.FullyConnected(y.flatten(), num_hidden=5, name="fc"), name="softmax")


def unrolled(x):
    cell = mx.rnn.SequentialRNNCell()
    cell.add(mx.rnn.LSTMCell(6, prefix="l0_"))
    cell.add(mx.rnn.GRUCell(5, prefix="l1_"))
    return cell.unroll(4, S.Embedding(x, input_dim=20, output_dim=7), merge_outputs=True)[0]


def fused(x):
    return mx.rnn.FusedRNNCell(5, 2, "lstm", True, prefix="f_").unroll(4, x, merge_outputs=True)[0]


def picture(size, batch=1):
    return lambda: [normal(batch, 3, size, size)]


def tokens(*shape):
    return integers(20, *shape).astype("float32")


def regions():
    return [normal(2, 8, 9, 10), np.concatenate([integers(2, 5, 1).astype("float32"), corners(5, 18)], 1)]


def narrow_resnet(network, block):
    return lambda: network(block, [1, 2, 1], [8, 16, 32, 48], classes=6)


ARCHITECTURES = {
    "lenet": (module, lenet, picture(12, 2)),
    "recurrent": (gluon, lambda: sequence(nn.Embedding(20, 6), rnn.LSTM(5, 2, "NTC", bidirectional=True),
                                          rnn.RNN(4, layout="NTC"), nn.Dense(3)), lambda: [tokens(2, 5)]),
    "alexnet": (gluon, lambda: vision.alexnet().features[:8], picture(67)),
    "vgg": (gluon, lambda: vision.VGG([1, 2], [8, 16], batch_norm=True).features[:-4], picture(16)),
    "resnet-v1": (gluon, narrow_resnet(vision.ResNetV1, vision.BottleneckV1), picture(32, 2)),
    "resnet-v2": (gluon, narrow_resnet(vision.ResNetV2, vision.BasicBlockV2), picture(32, 2)),
    "mobilenet": (gluon, lambda: vision.mobilenet0_25(classes=6), picture(32)),
    "mobilenet-v2": (gluon, lambda: vision.mobilenet_v2_0_25(classes=6), picture(32)),
    "squeezenet": (gluon, lambda: vision.squeezenet1_1().features, picture(48)),
    "densenet": (gluon, lambda: vision.DenseNet(8, 4, [2, 2], classes=6), picture(56)),
    "inception": (gluon, lambda: vision.inception_v3().features[:8], picture(43)),
    "bert": (gluon, Transformer, lambda: [tokens(2, 6), np.array([6, 4], "float32")]),
    "attention": (gluon, Attention, lambda: [normal(2, 5, 3)]),
    "ssd": (module, ssd, picture(16, 2)),
    "yolo": (module, yolo, picture(16, 2)),
    "faster-rcnn": (module, faster_rcnn, lambda: [normal(1, 3, 32, 40), np.array([[32, 40, 1]], "float32")]),
    "fcn": (module, fcn, picture(14)),
    "unrolled-cells": (module, unrolled, lambda: [tokens(2, 4)]),
    "fused-cells": (module, fused, lambda: [normal(2, 4, 3)]),
}  # fmt: skip

UNARY = """abs sign round rint ceil floor trunc fix square sqrt rsqrt cbrt rcbrt exp expm1 log log2 log10 log1p sin cos
tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh degrees radians reciprocal negative erf erfinv gammaln relu
sigmoid softsign hard_sigmoid logical_not zeros_like ones_like identity BlockGrad flatten shape_array size_array softmax
softmin log_softmax"""
BINARY = """add sub mul div mod power maximum minimum hypot equal not_equal greater greater_equal lesser lesser_equal
logical_and logical_or logical_xor"""
REDUCTIONS = [{}, {"axis": 1}, {"axis": (0, 2), "keepdims": True}, {"axis": 1, "exclude": True}]
RESHAPES = [(0, -1), (-2,), (0, -3, 0), (0, -4, 2, -1, -2), (-1, 0, 0), (2, -2, 1)]
POOLS = [
    {"pool_type": kind, "pooling_convention": rule, "pad": (pad, pad), "kernel": (k, k), "stride": (s, s)}
    for kind in ("max", "avg", "sum") for rule in ("valid", "full") for k, s, pad in [(3, 2, 0), (3, 2, 1), (2, 3, 1)]
]  # fmt: skip
C = S.contrib


def maps():
    return [normal(2, 4, 7, 8)]


def lengths():
    return [normal(5, 3, 2), np.array([5, 2, 3], "float32")]


def rows():
    boxes = np.concatenate([integers(2, 40, 1).astype("float32"), uniform(40, 1), corners(40, 10)], 1)
    return [boxes.reshape(2, 20, 6)]


OPERATORS = {
    "unary": (lambda x: [getattr(S, name)(x) for name in UNARY.split()], lambda: [uniform(2, 3, 4)]),
    "binary": (lambda x, y: [getattr(S, "broadcast_" + name)(x, y) for name in BINARY.split()],
               lambda: [uniform(2, 3), uniform(1, 3)]),
    "scalars": (lambda x: [x + 2, 2 - x, x - 2, x * 3, x / 3, 3 / x, x**2, 2**x, x % 0.3, x > 0.5, x <= 0.5, x == 1,
                           S.maximum(x, 0.4), S.minimum(x, 0.4), x.clip(0.3, 0.6), x * x, x / x, x - x,
                           S.add_n(x, x, x), S.smooth_l1(x, scalar=2), S.where(x > 0.5, x, -x),
                           (x * 9).astype("int32")],
                lambda: [uniform(2, 3)]),
    "reductions": (lambda x: [getattr(S, name)(x, **how) for name in ("sum", "mean", "max", "min", "prod")
                              for how in REDUCTIONS] + [x.norm(), x.norm(ord=1, axis=1), x.argmax(1), x.argmin(2),
                                                        S.argmax_channel(x), S.cumsum(x, axis=1)], maps),
    "ordering": (lambda x: [x.sort(), x.argsort(axis=1, is_ascend=False), x.topk(k=2), *x.topk(k=3, ret_typ="both"),
                            x.topk(axis=1, ret_typ="value", is_ascend=True), x.topk(k=2, ret_typ="mask")], maps),
    "reshapes": (lambda x: [x.reshape(shape) for shape in RESHAPES] + [x.reshape((-1, 0), reverse=True),
                 x.expand_dims(-1).squeeze(), x.transpose(), S.reshape_like(x, x.flatten()), x.tile((2, 1)),
                 S.reshape_like(x, x.flatten(), lhs_begin=1, rhs_begin=1), x.repeat(2), x.flip(2), x.depth_to_space(2),
                 x.slice_axis(2, 0, 6).space_to_depth(2), S.stack(x, x, axis=2), *x.split(4, squeeze_axis=True),
                 *S.split_v2(x, (1, 3), axis=3), x.slice((None, 1, 5), (None, -1, 1), (1, 1, -2)),
                 x.mean(1, keepdims=True).broadcast_to((0, 3, 0, 0)), x.mean(1, keepdims=True).broadcast_like(x)],
                 maps),
    "padding": (lambda x: [x.pad(mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=2)
                           for mode in ("constant", "edge", "reflect")], maps),
    "pooling": (lambda x: [S.Pooling(x, **how) for how in POOLS] + [
        S.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False),
        S.Pooling(x, kernel=(2, 2), pool_type="lp", p_value=2), S.Pooling(x, global_pool=True, pool_type="max"),
        S.Pooling(x.reshape((0, 0, -1)), kernel=(3,), stride=(2,), pad=(1,)),
        C.AdaptiveAvgPooling2D(x, output_size=(3, 2)), C.AdaptiveAvgPooling2D(x, output_size=1)], maps),
    "convolutions": (lambda x: [
        S.Convolution(x, num_filter=6, kernel=(3, 2), dilate=(2, 1), stride=(1, 2), no_bias=True, num_group=2),
        S.Convolution(x.reshape((0, 0, -1)), num_filter=2, kernel=(3,), pad=(1,)),
        S.Convolution(x.expand_dims(1), num_filter=2, kernel=(2, 2, 2)),
        S.Deconvolution(x, num_filter=4, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_group=2, no_bias=False),
        S.Deconvolution(x, num_filter=2, kernel=(3, 3), stride=(2, 2), pad=(1, 1), target_shape=(13, 15)),
        C.DeformableConvolution(x, S.Convolution(x, num_filter=36, kernel=(3, 3), pad=(1, 1)), num_filter=3,
                                kernel=(3, 3), pad=(1, 1), num_deformable_group=2)], maps),
    "norms": (lambda x: [S.BatchNorm(x, fix_gamma=False, axis=3), S.InstanceNorm(x), S.LayerNorm(x, axis=1),
                         S.GroupNorm(x, num_groups=2), S.LRN(x, nsize=3, alpha=0.5), C.SyncBatchNorm(x, key="a"),
                         *[S.L2Normalization(x, mode=mode) for mode in ("instance", "channel", "spatial")],
                         S.softmax(x, temperature=2), S.SoftmaxActivation(x), S.SoftmaxOutput(x, preserve_shape=True),
                         S.SoftmaxOutput(x.flatten()), S.LogisticRegressionOutput(x), S.LinearRegressionOutput(x)],
                         maps),
    "activations": (lambda x: [S.LeakyReLU(x, act_type=kind) for kind in ("leaky", "elu", "selu", "gelu", "prelu")]
                    + [S.Activation(x, act_type=kind) for kind in ("softrelu", "softsign", "sigmoid")], maps),
    "resizing": (lambda x: [S.UpSampling(x, scale=2, sample_type="nearest"), C.BilinearResize2D(x, height=9, width=5),
                            C.BilinearResize2D(x, scale_height=2.0, scale_width=1.5),
                            S.UpSampling(x, scale=2, sample_type="bilinear", num_filter=4, num_args=2),
                            S.Crop(x, h_w=(4, 3), center_crop=True),
                            S.SpatialTransformer(x, S.FullyConnected(x, num_hidden=6), target_shape=(4, 5),
                                                 transform_type="affine", sampler_type="bilinear"),
                            S.BilinearSampler(x, x.slice_axis(1, 0, 2))], maps),
    "indexing": (lambda x, i: [x.take(i), x.take(i * 3, axis=1, mode="wrap"), x.pick(i.slice_axis(1, 0, 1).squeeze()),
                               i.one_hot(5), S.gather_nd(x, i.slice_axis(0, 0, 2)), S.arange(1, 4, repeat=2),
                               S.ones((2, 3)), S.full((2,), 3)], lambda: [normal(4, 5), tokens(4, 2) % 4]),
    "products": (lambda x: [S.dot(x, x, transpose_b=True), S.linalg.gemm2(x, x, transpose_a=True, alpha=2),
                            S.FullyConnected(x, num_hidden=3, no_bias=True)], lambda: [normal(4, 5)]),
    "sequences": (lambda x, n: [S.SequenceLast(x, n, use_sequence_length=True), S.SequenceLast(x), S.SequenceReverse(x),
                                S.SequenceReverse(x, n, use_sequence_length=True),
                                S.SequenceMask(x.swapaxes(0, 1), n, use_sequence_length=True, axis=1, value=-1)],
                                lengths),
    "regions": (lambda x, r: [S.ROIPooling(x, r, (2, 3), 0.5), C.ROIAlign(x, r, (2, 3), 0.5, 2),
                              C.ROIAlign(x, r, (2, 2), 0.5, aligned=True),
                              C.PSROIPooling(x, r, spatial_scale=0.5, output_dim=2, pooled_size=2)], regions),
    "boxes": (lambda x: [C.box_nms(x, overlap_thresh=0.3), C.box_nms(x, id_index=0, background_id=0, topk=8),
                         C.box_nms(x, id_index=0, force_suppress=True, in_format="center", out_format="corner"),
                         C.box_iou(x.slice_axis(2, 2, 6), x.slice_axis(2, 2, 6)),
                         C.box_decode(x.slice_axis(2, 2, 6) / 9, x.slice((0, 0, 2), (1, None, 6)), 0.1, 0.1, 0.2, 0.2)],
              rows),
}  # fmt: skip

if __name__ == "__main__":
    cases = {name: partial(*how) for name, how in ARCHITECTURES.items()}
    run({**cases, **{f"op-{name}": partial(module, *how) for name, how in OPERATORS.items()}})
