"""Saves models with Caffe 1.0. Those with the layers of a fork get their outputs from the OpenCV that comes with it."""

import os
from functools import partial

os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112

import caffe
import cv2
import numpy as np
from caffe.proto import caffe_pb2
from google.protobuf import text_format
from saving import corners, integers, normal, record, run, uniform

BLOCKS = {"Deconvolution": "convolution", "InnerProduct": "inner_product", "BatchNorm": "batch_norm",
          "LSTM": "recurrent", "RNN": "recurrent", "PriorBox": "prior_box", "DetectionOutput": "detection_output",
          "Normalize": "norm", "ShuffleChannel": "shuffle_channel", "ROIPooling": "roi_pooling",
          "PSROIPooling": "psroi_pooling", "ContrastiveLoss": "contrastive_loss", "HingeLoss": "hinge_loss",
          "SoftmaxWithLoss": "loss", "SigmoidCrossEntropyLoss": "loss"}  # fmt: skip


class Net:
    """Writes a prototxt: `net.ReLU(x, "negative_slope: 0.1")` adds a layer and returns its top."""

    def __init__(self):
        self.lines, self.weights, self.unread = [], {}, []

    def __getattr__(self, kind):
        def add(bottoms, settings="", tops=1, in_place=False, weights=()):
            name, bottoms = f"{kind.lower()}{len(self.lines)}", [bottoms] if isinstance(bottoms, str) else bottoms
            names = bottoms if in_place else [name] if tops == 1 else [f"{name}_{i}" for i in range(tops)]
            ends = [f'bottom: "{x}"' for x in bottoms] + [f'top: "{x}"' for x in names]
            block = f"{BLOCKS.get(kind, kind.lower())}_param {{ {settings} }}" if settings else ""
            self.lines.append(f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {block} }}')
            self.unread = [x for x in self.unread if x not in bottoms] + list(names)
            self.weights[name] = weights
            return names[0] if tops == 1 else names

        return add

    def conv(self, x, channels, reads, size=3, stride=1, group=1):
        settings = f"num_output: {channels} kernel_size: {size} pad: {size // 2} stride: {stride} group: {group}"
        return self.Convolution(x, settings, weights=[(channels, reads // group, size, size), (channels,)])

    def unit(self, x, *how, **more):
        x = self.BatchNorm(self.conv(x, *how, **more), in_place=True)
        return self.ReLU(self.Scale(x, "bias_term: true", in_place=True), in_place=True)


def drawn(shape):
    return normal(*shape) * (1.2 / np.prod(shape[1:]) ** 0.5 if len(shape) > 1 else 0.5)


def describe(make, inputs, folder):
    net, names = Net(), [f"data{index}" for index in range(len(inputs))]
    make(net, *names)
    head = [f'input: "{name}" input_shape {{ dim: {list(x.shape)} }}' for name, x in zip(names, inputs)]
    (folder / "deploy.prototxt").write_text("\n".join(head + net.lines) + "\n")
    return net, names


def with_caffe(make, inputs, folder):
    inputs = inputs()
    described, names = describe(make, inputs, folder)
    net = caffe.Net(str(folder / "deploy.prototxt"), caffe.TEST)
    for name, blobs in net.params.items():
        for blob in blobs:
            blob.data[...] = uniform(*blob.shape) * 3 if name.startswith("batchnorm") else drawn(blob.data.shape)
    net.save(str(folder / "net.caffemodel"))
    net.forward(**dict(zip(names, inputs)))
    record(folder, ["deploy.prototxt", "net.caffemodel"], inputs, [net.blobs[x].data for x in described.unread])


def with_opencv(make, inputs, folder):
    inputs = inputs()
    described, names = describe(make, inputs, folder)
    stored = caffe_pb2.NetParameter()
    for name, shapes in described.weights.items():
        stored.layer.add(name=name, blobs=[caffe.io.array_to_blobproto(drawn(shape)) for shape in shapes])
    (folder / "net.caffemodel").write_bytes(stored.SerializeToString())
    net = cv2.dnn.readNetFromCaffe(str(folder / "deploy.prototxt"), str(folder / "net.caffemodel"))
    for name, x in zip(names, inputs):
        net.setInput(x, name)
    outputs = net.forward(described.unread)
    # OpenCV pads its detections with rows of zeros, and lists each class's boxes together.
    outputs = [
        y[:, :, y[0, 0, :, 2] > 0] if x.startswith("detection") else y for x, y in zip(described.unread, outputs)
    ]
    record(folder, ["deploy.prototxt", "net.caffemodel"], inputs, outputs)


def old_syntax(make, inputs, folder):
    """The same network, as Caffe wrote it before 2015: `layers`, with every weight in four dimensions."""
    with_caffe(make, inputs, folder)
    kinds = {name.replace("_", ""): number for name, number in caffe_pb2.V1LayerParameter.LayerType.items()}

    def downgraded(net):
        for layer in net.layer:
            if layer.type != "Input":
                old = net.layers.add(
                    name=layer.name, type=kinds[layer.type.upper()], bottom=layer.bottom, top=layer.top
                )
                for field, value in layer.ListFields():
                    if field.name.endswith("_param"):
                        getattr(old, field.name).CopyFrom(value)
                for blob in layer.blobs:
                    sizes = dict(zip(["num", "channels", "height", "width"], ([1] * 4 + list(blob.shape.dim))[-4:]))
                    old.blobs.add(data=blob.data, **sizes)
        net.ClearField("layer")
        return net

    text, binary = folder / "deploy.prototxt", folder / "net.caffemodel"
    text.write_text(str(downgraded(text_format.Merge(text.read_text(), caffe_pb2.NetParameter()))))
    binary.write_bytes(downgraded(caffe_pb2.NetParameter.FromString(binary.read_bytes())).SerializeToString())


def alexnet(n, x):
    x = n.Pooling(n.LRN(n.ReLU(n.conv(x, 6, 3, 5, 2), in_place=True), "alpha: 0.1"), "kernel_size: 3 stride: 2")
    x = n.Dropout(n.InnerProduct(n.conv(x, 8, 6, group=2), "num_output: 9"), in_place=True)
    n.Softmax(n.InnerProduct(x, "num_output: 4"))


def googlenet(n, x):
    x = n.conv(x, 6, 3, 7, 2)
    pooled = n.conv(n.Pooling(x, "kernel_size: 3 pad: 1"), 2, 6, 1)
    x = n.Concat([n.conv(x, 3, 6, 1), n.conv(n.conv(x, 2, 6, 1), 4, 2), n.conv(x, 2, 6, 5), pooled])
    n.InnerProduct(n.Pooling(x, "pool: AVE kernel_size: 5 stride: 3"), "num_output: 4")


def resnet(n, x):
    x = n.unit(x, 8, 3, stride=2)
    y = n.unit(n.unit(x, 4, 8, 1), 8, 4, group=2)
    gate = n.Sigmoid(n.InnerProduct(n.Pooling(y, "pool: AVE global_pooling: true"), "num_output: 8"))
    x = n.PReLU(n.Eltwise([x, n.Scale([y, gate], "axis: 0")]))
    n.Softmax(n.InnerProduct(n.Pooling(x, "pool: AVE global_pooling: true"), "num_output: 5"))


def fcn(n, x):
    y = n.Pooling(n.Convolution(x, "num_output: 4 kernel_size: 3 pad: 4 dilation: 2"), "kernel_size: 2 stride: 2")
    y = n.Deconvolution(y, "num_output: 3 kernel_size: 4 stride: 2 bias_term: false")
    n.Softmax(n.Crop([y, x], "offset: 3"))


def captioner(n, words, carried, picture):
    x = n.LSTM([n.Embed(words, "input_dim: 12 num_output: 5"), carried, picture], "num_output: 6")
    n.Softmax(n.InnerProduct(n.RNN([x, carried], "num_output: 4"), "num_output: 7 axis: 2"), "axis: 2")


def ssd(n, picture):
    x, scores, offsets, priors = picture, [], [], []
    for level, more in enumerate(["max_size: 9 step: 4 clip: false", "max_size: 20 clip: true"]):
        x = n.ReLU(n.conv(x, 6, 6 if level else 3, stride=2 if level else 4))
        y = n.Normalize(x, "across_spatial: false channel_shared: false", weights=[(6,)])
        for heads, channels in (scores, 12), (offsets, 16):
            heads.append(n.Flatten(n.Permute(n.conv(y, channels, 6), "order: 0 order: 2 order: 3 order: 1")))
        variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
        priors.append(n.PriorBox([y, picture], f"min_size: {5 + 6 * level} aspect_ratio: 2 {variances} {more}"))
    scores = n.Flatten(n.Softmax(n.Reshape(n.Concat(scores), "shape { dim: 0 dim: -1 dim: 3 }"), "axis: 2"))
    settings = "num_classes: 3 share_location: true background_label_id: 0 code_type: CENTER_SIZE keep_top_k: 12"
    rule = " confidence_threshold: 0.1 nms_param { nms_threshold: 0.45 top_k: 30 }"
    n.DetectionOutput([n.Concat(offsets), scores, n.Concat(priors, "axis: 2")], settings + rule)


def shufflenet(n, x):
    x = n.ShuffleChannel(n.ReLU6(n.conv(x, 8, 3)), "group: 2")
    x = n.Interp(n.conv(x, 8, 8, stride=2, group=8), "height: 7 width: 9")
    n.Axpy([n.Sigmoid(n.Pooling(x, "pool: AVE global_pooling: true")), x, x])  # OpenCV adds x either way


def neurons(n, x):
    for kind in ["AbsVal", "BNLL", "ELU", "Exp", "Sigmoid", "TanH", "Threshold", "MVN", "Flatten", "Softmax"]:
        getattr(n, kind)(x)
    n.ReLU(x, "negative_slope: 0.2"), n.ELU(x, "alpha: 0.3"), n.PReLU(x, "channel_shared: true")
    n.Exp(x, "base: 2 scale: 0.5 shift: 1"), n.Log(n.Exp(x), "base: 10 scale: 2 shift: 1")
    n.Power(x, "power: 2 scale: 3 shift: -1"), n.Power(x, "power: 0"), n.Threshold(x, "threshold: 0.4")
    n.MVN(x, "across_channels: true eps: 0.1"), n.MVN(x, "normalize_variance: false")
    n.LRN(x, "local_size: 3 k: 2"), n.LRN(x, "norm_region: WITHIN_CHANNEL k: 2")
    n.Bias(x), n.Bias(x, "axis: 2 num_axes: -1"), n.Scale(x, "num_axes: 0"), n.Scale(x, "axis: -1 bias_term: true")
    n.Scale([x, n.Reduction(x, "axis: 2")], "axis: 0 bias_term: true"), n.Bias([x, n.TanH(x)], "axis: 0")
    n.BatchNorm(x, "use_global_stats: false eps: 0.01")
    n.Eltwise([x, n.TanH(x), x], "coeff: [1, -2, 0.5]")
    n.Eltwise([x, n.TanH(x)], "operation: MAX"), n.Eltwise([x, n.TanH(x)], "operation: PROD")


def shapes(n, x):
    n.Slice(x, tops=2), n.Slice(x, "axis: -1 slice_point: [1, 5]", tops=3), n.Split(x, tops=2)
    n.Reshape(x, "shape { dim: [0, -1] }"), n.Reshape(x, "shape { dim: [2, -1] } axis: 1 num_axes: 2")
    n.Reshape(x, "shape { dim: 1 } axis: -1 num_axes: 0"), n.Flatten(x, "axis: 0 end_axis: -2"), n.Tile(x, "tiles: 2")
    n.Concat([x, x], "concat_dim: 2"), n.Crop([x, n.conv(x, 2, 4, stride=2)], "axis: 1 offset: [1, 0, 2]")
    n.ArgMax(x, "top_k: 2"), n.ArgMax(x, "out_max_val: true top_k: 3"), n.ArgMax(x, "axis: 1")
    n.ArgMax(x, "axis: 2 out_max_val: true top_k: 2"), n.Parameter([], "shape { dim: [2, 3] }")
    for operation in ["SUM", "ASUM", "SUMSQ", "MEAN"]:
        n.Reduction(x, f"operation: {operation} axis: 1 coeff: 2")


def windows(n, x):
    for kind in "MAX", "AVE":
        for size, stride, pad in (3, 2, 0), (3, 2, 1), (2, 3, 1), (2, 2, 1), (3, 3, 2), (4, 3, 1):
            n.Pooling(x, f"pool: {kind} kernel_size: {size} stride: {stride} pad: {pad}")
        n.Pooling(x, f"pool: {kind} kernel_h: 2 kernel_w: 3 stride_h: 1 stride_w: 2 pad_h: 1 pad_w: 0")
        n.SPP(x, f"pool: {kind} pyramid_height: 3")
    n.Convolution(x, "num_output: 3 kernel_size: [2, 3] pad: [0, 2] stride: [2, 1]")
    n.Convolution(n.Reshape(x, "shape { dim: [0, 1, 4, 7, 8] }"), "num_output: 2 kernel_size: 2")
    n.Convolution(x, "num_output: 2 kernel_size: 3 axis: 2")
    n.Deconvolution(x, "num_output: 6 group: 2 kernel_size: 3 stride: 2 pad: 1 dilation: 2")
    n.InnerProduct(x, "num_output: 3 axis: 2 transpose: true")


def losses(n, x, labels, pairs):
    for rule in ["FULL", "VALID", "BATCH_SIZE", "NONE"]:
        n.SoftmaxWithLoss([x, labels], f"normalization: {rule} ignore_label: 1")
    flat, first = n.Flatten(x), n.Slice(n.Flatten(labels), "slice_point: 1", tops=2)[0]
    n.Accuracy([x, labels], "top_k: 2 ignore_label: 0"), n.EuclideanLoss([x, n.TanH(x)])
    n.SigmoidCrossEntropyLoss([x, n.Sigmoid(n.AbsVal(x))]), n.MultinomialLogisticLoss([n.Softmax(flat), first])
    n.HingeLoss([flat, first]), n.HingeLoss([flat, first], "norm: L2"), n.BatchReindex([x, pairs])
    n.ContrastiveLoss([flat, n.TanH(flat), pairs], "margin: 9")
    n.ContrastiveLoss([flat, n.TanH(flat), pairs], "margin: 90 legacy_version: true")


def regions(n, x, boxes):
    n.ROIPooling([x, boxes], "pooled_h: 2 pooled_w: 3 spatial_scale: 0.5")
    n.Normalize(x, "across_spatial: true channel_shared: true", weights=[(1,)])


def picture(size, batch=2):
    return lambda: [normal(batch, 3, size, size)]


def maps():
    return [normal(2, 4, 7, 8)]


def floats(below, *shape):
    return integers(below, *shape).astype("float32")


CASES = {
    "alexnet": (with_caffe, alexnet, picture(19)), "alexnet-old-syntax": (old_syntax, alexnet, picture(19)),
    "googlenet": (with_caffe, googlenet, picture(20)), "se-resnet": (with_caffe, resnet, picture(12)),
    "fcn": (with_caffe, fcn, picture(11)), "ssd": (with_opencv, ssd, picture(24, 1)),
    "captioner": (with_caffe, captioner, lambda: [floats(12, 5, 2), floats(2, 5, 2), normal(2, 3)]),
    "shufflenet": (with_opencv, shufflenet, picture(8, 1)),
    "op-neurons": (with_caffe, neurons, maps), "op-shapes": (with_caffe, shapes, maps),
    "op-windows": (with_caffe, windows, maps),
    "op-losses": (with_caffe, losses, lambda: [*maps(), floats(4, 2, 7, 8), np.array([1, 0], "float32")]),
    "op-regions": (with_opencv, regions, lambda: [*maps(), np.concatenate([floats(2, 5, 1), corners(5, 14)], 1)]),
}  # fmt: skip

if __name__ == "__main__":
    run({name: partial(*how) for name, how in CASES.items()})
