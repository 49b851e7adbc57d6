"""Saves models with PaddlePaddle: version 3 writes `.json`, and version 2 `.pdmodel`."""

from functools import partial

import numpy as np
import paddle as P
from paddle import nn
from paddle.nn import functional as F
from paddle.vision import models, ops
from saving import corners, integers, normal, record, run, uniform

SUFFIX = ".pdmodel" if P.__version__.startswith("2") else ".json"


class Function(nn.Layer):
    def __init__(self, function, layers):
        super().__init__()
        self.function, self.layers = function, nn.LayerList(layers)

    def forward(self, first, second=None, third=None):
        return self.function(*self.layers, *[x for x in (first, second, third) if x is not None])


def of(function, *layers):
    return Function(function, layers)


def forget_call_stacks(path):
    """They are most of the file, and name the folders of whoever saved it."""
    program = P.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for attribute in (each for block in program.blocks for operation in block.ops for each in operation.attrs):
        if attribute.name == "op_callstack":
            attribute.ClearField("strings")
    path.write_bytes(program.SerializeToString())


def save(make, inputs, folder, free_batch=True):
    with P.utils.unique_name.guard():
        net, inputs = make(), inputs()
        net.eval()
        for name, weight in net.state_dict().items():
            shape = weight.shape
            reads = shape[0] if len(shape) == 2 else np.prod(shape[1:])
            scales = len(shape) == 1 and name.endswith(("_variance", "weight", "scale"))
            drawn = uniform(*shape) + 0.5 if scales else normal(*shape) * (1 / reads**0.5 if len(shape) > 1 else 0.2)
            weight.set_value(drawn.astype("float32"))
        outputs = P.utils.flatten(net(*map(P.to_tensor, inputs)))
        shapes = [[None if free_batch else x.shape[0], *x.shape[1:]] for x in inputs]
        specs = [P.static.InputSpec(shape, str(x.dtype), f"x{i}") for i, (shape, x) in enumerate(zip(shapes, inputs))]
        P.jit.save(P.jit.to_static(net, specs, full_graph=True), str(folder / "model"))
    (folder / "model.pdiparams.info").unlink(missing_ok=True)
    if SUFFIX == ".pdmodel":
        forget_call_stacks(folder / "model.pdmodel")
    record(folder, ["model" + SUFFIX], inputs, [y.numpy() for y in outputs])


def unit(reads, channels, stride=1, size=3, activation=nn.Hardswish):
    return nn.Sequential(nn.Conv2D(reads, channels, size, stride, size // 2), nn.BatchNorm2D(channels), activation())


def ernie(words, places, norm, encoder, pool, tokens):
    mask = ((tokens == 0).astype("float32") * -1e4).unsqueeze([1, 2])
    ones = P.ones_like(tokens)
    x = encoder(norm(words(tokens) + places(P.cumsum(ones, axis=1) - ones)), mask)
    return x, F.tanh(pool(x[:, 0]))


def vit(patches, project, norm, head, x):
    x = patches(x).flatten(2).transpose([0, 2, 1])
    x = P.concat([x.mean(1, keepdim=True).expand([P.shape(x)[0], -1, -1]), x], axis=1)
    parts = project(norm(x)).reshape([-1, 17, 3, 2, 4]).transpose([2, 0, 3, 1, 4])
    weights = F.softmax(parts[0].matmul(parts[1].transpose([0, 1, 3, 2])) * 0.5)
    return head(F.gelu(x + weights.matmul(parts[2]).transpose([0, 2, 1, 3]).reshape([-1, 17, 8]))[:, 0])


def crnn(stem, encoder, head, x):
    x = F.max_pool2d(stem(x), [4, 2], [4, 2]).squeeze(2).transpose([0, 2, 1])
    return F.softmax(head(encoder(x)[0]), axis=2)


def dbnet(first, second, up, x):
    fine = first(x)
    coarse = F.interpolate(second(fine), scale_factor=2, mode="nearest", align_mode=1)
    return F.sigmoid(up(P.concat([fine + coarse, F.interpolate(coarse, P.shape(fine)[2:], mode="bilinear")], axis=1)))


def yolo(stem, head, x, sizes):
    boxes, scores = ops.yolo_box(head(stem(x)), sizes, [4, 5, 9, 7], 3, 0.3, 4, scale_x_y=1.05)
    return ops.matrix_nms(boxes, scores.transpose([0, 2, 1]), 0.1, 0.1, 20, 15, background_label=-1, normalized=False)[
        :2
    ]


def multiclass_nms(boxes, scores):
    settings = {"score_threshold": 0.2, "nms_top_k": 20, "keep_top_k": 15, "nms_threshold": 0.4, "normalized": True,
                "nms_eta": 1.0, "background_label": 0}  # fmt: skip
    if P.framework.in_dynamic_or_pir_mode():
        return P._C_ops.multiclass_nms3(boxes, scores, None, *settings.values())
    helper = P.base.layer_helper.LayerHelper("multiclass_nms3")
    kinds = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    made = {slot: helper.create_variable_for_type_inference(kind) for slot, kind in kinds.items()}
    helper.append_op(type="multiclass_nms3", inputs={"BBoxes": boxes, "Scores": scores}, outputs=made, attrs=settings)
    return list(made.values())


def ssd(stem, offsets, classes, x):
    y = stem(x)
    priors, variances = ops.prior_box(y, x, [4.0], [9.0], [2.0], flip=True, clip=True)
    deltas = offsets(y).transpose([0, 2, 3, 1]).reshape([0, -1, 4])
    boxes = ops.box_coder(priors.reshape([-1, 4]), variances.reshape([-1, 4]), deltas, "decode_center_size")
    return multiclass_nms(boxes, F.softmax(classes(y).transpose([0, 2, 3, 1]).reshape([0, -1, 3])).transpose([0, 2, 1]))


def rcnn(stem, scores, offsets, x, sizes):
    y = stem(x)
    anchors, variances = ops.prior_box(y, x, [5.0], [12.0], [1.0])
    regions, _, counts = ops.generate_proposals(
        F.sigmoid(scores(y)), offsets(y), sizes, anchors * 16, variances, 20, 6, 0.6, return_rois_num=True
    )
    levels, order, each = ops.distribute_fpn_proposals(regions, 2, 3, 3, 6, rois_num=counts)
    pooled = [ops.roi_align(y, level, count, 2, 0.25) for level, count in zip(levels, each)]
    return regions, P.gather(P.concat(pooled), order.flatten())


def looping(cell, x):
    state, steps = P.zeros([P.shape(x)[0], 4]), []
    for time in range(P.shape(x)[1]):
        state = cell(x[:, time], state)[0]
        steps.append(state)
    y = P.stack(steps, axis=1)
    if y.mean() > 10:  # noqa: SIM108
        y = y * 2
    else:
        y = y - 1
    return y


def picture(size, batch=2):
    return lambda: [normal(batch, 3, size, size)]


def trunk(net, *names):
    return nn.Sequential(*[getattr(net, name) for name in names])


ARCHITECTURES = {
    "lenet": (lambda: nn.Sequential(unit(3, 4), nn.MaxPool2D(2), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 5)),
        picture(8)),
    "alexnet": (lambda: trunk(models.alexnet(), "_conv1", "_conv2"), picture(67, 1)),
    "vgg": (lambda: models.vgg11(batch_norm=True).features[:12], picture(16)),
    "resnet": (lambda: trunk(models.resnet18(), "conv1", "bn1", "relu", "maxpool", "layer1", "layer2"), picture(32)),
    "mobilenet-v1": (lambda: models.mobilenet_v1(scale=0.25, num_classes=5), picture(32)),
    "mobilenet-v2": (lambda: models.mobilenet_v2(scale=0.25, num_classes=5), picture(32)),
    "shufflenet": (lambda: models.shufflenet_v2_x0_25(num_classes=5), picture(32)),
    "squeezenet": (lambda: models.squeezenet1_1(num_classes=5), picture(48)),
    "ernie": (lambda: of(ernie, nn.Embedding(20, 8, padding_idx=0), nn.Embedding(9, 8), nn.LayerNorm(8),
                         nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), 2),
                         nn.Linear(8, 3)), lambda: [integers(6, 2, 7)]),
    "vit": (lambda: of(vit, nn.Conv2D(3, 8, 4, 4), nn.Linear(8, 24), nn.LayerNorm(8), nn.Linear(8, 3)), picture(16)),
    "crnn": (lambda: of(crnn, unit(3, 4, 2), nn.LSTM(4, 5, 2, "bidirect"), nn.Linear(10, 6)), picture(8)),
    "dbnet": (lambda: of(dbnet, unit(3, 4, 2), unit(4, 4, 2), nn.Conv2DTranspose(8, 1, 2, 2)), picture(16)),
    "yolo": (lambda: of(yolo, unit(3, 6, 4, activation=nn.Mish), nn.Conv2D(6, 16, 1)),
             lambda: [normal(2, 3, 16, 16), np.array([[30, 40], [16, 16]], "int32")]),
    "ssd": (lambda: of(ssd, unit(3, 6, 4), nn.Conv2D(6, 16, 1), nn.Conv2D(6, 12, 1)), picture(16)),
    "faster-rcnn": (lambda: of(rcnn, unit(3, 4, 4), nn.Conv2D(4, 2, 1), nn.Conv2D(4, 8, 1)),
                    lambda: [normal(2, 3, 16, 16), np.full((2, 2), 16, "float32")]),
    "looping": (lambda: of(looping, nn.GRUCell(3, 4)), lambda: [normal(2, 4, 3)]),
}  # fmt: skip

UNARY = """abs sign round ceil floor trunc square sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan
sinh cosh tanh asinh atanh reciprocal erf logit stanh isnan isinf isfinite zeros_like assign numel shape tril triu"""
ACTIVATIONS = """relu relu6 leaky_relu elu selu celu gelu silu swish mish hardswish hardsigmoid hardtanh hardshrink
softshrink softplus softsign tanhshrink thresholded_relu log_sigmoid sigmoid softmax log_softmax normalize"""
BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum equal not_equal less_than
less_equal greater_than greater_equal"""
WINDOWS = [{"padding": 1}, {"padding": 1, "ceil_mode": True}, {"ceil_mode": True}, {"padding": "SAME"},
           {"padding": "VALID"}, {"padding": [0, 1, 1, 0]}, {"data_format": "NHWC"}]  # fmt: skip


def each(library, names, *inputs):
    return [getattr(library, name)(*inputs) for name in names.split()]


def each_layer(*parts):
    return [layer(parts[-1]) for layer in parts[:-1]]


def arithmetic(x, y):
    low, high = x < y, x > 0.5
    return [*each(P, BINARY, x, y), *each(P, "logical_and logical_or logical_xor bitwise_and", low, high), ~low,
            x**2, 2 - x, P.scale(x, 2, 1, False), x.clip(0.3, 0.6), P.where(low, x, -x), P.add_n([x, x]),
            (x * 9).astype("int32") // 2, (x * 9).astype("int64") * 2 + 1, low.any(1), low.all(),
            P.masked_select(x, low), P.nonzero(low), P.masked_fill(x, low, 2.0), P.matmul(x, x, True),
            P.einsum("ab,cb->ac", x, y),
            P.bmm(x[None], x.t()[None]), P.addmm(x[:, :1], x, y.t(), 2.0, 3.0), P.dot(x, x)]  # fmt: skip


def reductions(x):
    plain = [reduce(x, axis, keepdim=keep) for reduce in (P.sum, P.mean, P.max, P.min, P.prod, P.logsumexp)
             for axis, keep in ((None, False), (1, True), ([0, -1], False))]  # fmt: skip
    return [*plain, x.argmax(), x.argmin(1, keepdim=True), x.argsort(2, True), x.sort(), *x.topk(2, 1), x.cumsum(),
            x.cumsum(2), P.linalg.norm(x, 2, 1), P.linalg.norm(x, 1, -1, True), x.var(1), x.std()]  # fmt: skip


def shapes(x):
    n = P.shape(x)[0]
    return [x.reshape([0, -1, 4]), x.reshape([n, -1]), x.unsqueeze([0, -1]).squeeze(), x.flatten(1, 2), *x.split(2, 1),
            *x.split([1, -1, 2], 3), *x.unbind(0), *P.unstack(x), P.stack([x, x], -1), x.tile([2, 1]), x[:, 1:-1, ::2],
            x[..., ::-1], x[0, :, None, 3], x[:, :1].expand_as(x), x.flip([1, 2]), x.roll([1, -2], [2, 3]), x.roll(3),
            x.repeat_interleave(2, 1), F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, 1:], 2),
            F.channel_shuffle(x, 2), F.unfold(x, 3, 2, 1), F.pad(x, [0, 0, 1, 0, 1, 2, 3, 0], value=2.0),
            F.maxout(x, 2), *[F.pad(x, [1, 2, 3, 0], mode) for mode in ("constant", "reflect", "replicate",
                "circular")],
            F.pad(x, [1, 0, 0, 2], data_format="NHWC"), P.full([n, 3], 2.0), P.arange(n), P.arange(1.0, 3.0, 0.5),
            P.linspace(0, 1, 4), P.eye(2, 3), *P.meshgrid(x[0, 0, 0], x[0, 0, 1, :3]),
            P.assign(np.array([[1.5, 2]], "float32"))]  # fmt: skip


def indexing(x, i):
    y = x + 0
    y[:, 1:3] = 2.0
    y[0] = x[1]
    return [y, x.gather(i[0], 1), x.gather_nd(i), x.index_select(i[1]), x.index_sample(i), x.take_along_axis(i, 1),
            x.put_along_axis(i[:, :1], x[:, :1], 1), F.one_hot(i, 5), P.scatter(x, i[0, :1], x[:1]), x[i[0]],
            P.scatter_nd_add(x, i, x[:, 0]), F.sequence_mask(i[0], 5), P.index_put(x, (i[0, :1],), x[1:2])]  # fmt: skip


def pooling(x):
    pools = [F.max_pool2d, F.avg_pool2d, partial(F.avg_pool2d, exclusive=False)]
    return [*[pool(x, 3, 2, **how) for pool in pools for how in WINDOWS], F.adaptive_avg_pool2d(x, [3, 5]),
            F.adaptive_max_pool2d(x, 2), *F.max_pool2d(x, 2, return_mask=True), F.avg_pool3d(x[:, None], 2),
            F.max_pool1d(x[0], 3), F.adaptive_avg_pool2d(x, 1, "NHWC")]  # fmt: skip


def resizing(x):
    rules = [("nearest", False, 0), ("bilinear", False, 0), ("bilinear", False, 1), ("bilinear", True, 0),
             ("bicubic", False, 0), ("bicubic", True, 0)]  # fmt: skip
    sizes = [{"size": [10, 5]}, {"scale_factor": 2}, {"scale_factor": [1.5, 0.7]}]
    grid = F.affine_grid(x[:, 0, :2, :3], [2, 4, 3, 5])
    return [*[F.interpolate(x, mode=m, align_corners=c, align_mode=a, **size) for m, c, a in rules for size in sizes],
            F.interpolate(x, [3, 9], mode="bilinear", data_format="NHWC"), F.grid_sample(x, grid),
            F.interpolate(x[0], [11], mode="linear", data_format="NCW"),
            F.grid_sample(x, grid, "nearest", "border", False)]  # fmt: skip


def layers():
    return [nn.Conv2D(4, 6, 3, 2, "SAME"), nn.Conv2D(4, 4, 3, padding=[1, 0, 2, 1], dilation=2, groups=4),
            nn.Conv2D(8, 2, 2, data_format="NHWC"), nn.Conv2DTranspose(4, 6, 3, 2, 1, 1, groups=2),
            nn.Conv2DTranspose(4, 4, 3, 2, "SAME", groups=4), nn.BatchNorm2D(8, data_format="NHWC"), nn.GroupNorm(2, 4),
            nn.InstanceNorm2D(4), nn.LayerNorm([7, 8]), nn.PReLU(4), nn.PReLU(), nn.LocalResponseNorm(3),
            nn.Dropout(0.3, mode="downscale_in_infer"), nn.Sequential(nn.Flatten(2), nn.Conv1D(4, 2, 3)),
            nn.Sequential(nn.Unflatten(1, [1, 4]), nn.Conv3D(1, 2, 2), nn.Conv3DTranspose(2, 1, 2))]  # fmt: skip


def recurrences(gru, plain, lstm, x, lengths):
    return gru(x, sequence_length=lengths), plain(x), lstm(x, sequence_length=lengths)


def regions(deform, x, boxes, counts):
    shifts = P.concat([x] * 5, 1)
    return [ops.roi_align(x, boxes, counts, (2, 3), 0.5, 2, False), ops.roi_pool(x, boxes, counts, 2, 0.5),
            deform(x, shifts[:, :18], F.sigmoid(shifts[:, 5:14])), ops.nms(boxes, 0.1),
            ops.box_coder(boxes, [0.1, 0.1, 0.2, 0.2], boxes[:3], box_normalized=False)]  # fmt: skip


def first_version(folder):
    """Operators that only Paddle 1's layers and PaddleSlim wrote, which version 2 still runs."""
    P.enable_static()
    program, (given,) = P.static.Program(), maps()
    block, scope, outputs = program.global_block(), P.static.global_scope(), []

    def weight(*shape):
        made = block.create_var(name=f"w{len(block.vars)}", shape=shape, dtype="float32", persistable=True)
        scope.var(made.name).get_tensor().set(uniform(*shape) + 1, P.CPUPlace())
        return made

    def operator(kind, results="Out", **both):
        slots = {name: value for name, value in both.items() if name[0].isupper()}
        made = {name: block.create_var(dtype="float32") for name in results.split()}
        block.append_op(type=kind, inputs=slots, outputs=made, attrs={k: v for k, v in both.items() if k not in slots})
        outputs.append(made[results.split()[0]])

    with P.static.program_guard(program):
        x = P.static.data("x", given.shape)
        operator("mul", X=x, Y=weight(56, 3), x_num_col_dims=2)
        operator("matmul", X=x, Y=x, transpose_Y=True, alpha=0.5)
        operator("elementwise_mul", X=x, Y=weight(4, 7), axis=1)
        operator("affine_channel", X=x, Scale=weight(4), Bias=weight(4), data_layout="NCHW")
        operator("lrn", "Out MidOut", X=x, n=3, alpha=0.1)
        operator("norm", "Out Norm", X=x, axis=1)
        operator("flatten2", "Out XShape", X=x, axis=2)
        operator("expand", X=x, expand_times=[1, 2, 1, 1])
        operator("shuffle_channel", X=x, group=2)
        operator("top_k", "Out Indices", X=x, k=2)
        operator("temporal_shift", X=x, seg_num=2)
        operator("fill_constant_batch_size_like", Input=x, shape=[-1, 3], value=2.0, dtype=5)
        for method in "nearest", "bilinear":
            for aligns in True, False:
                operator(
                    f"{method}_interp", X=x, scale=1.5, interp_method=method, align_corners=aligns, out_h=-1, out_w=-1
                )
        operator("fake_quantize_dequantize_abs_max", "Out OutScale", X=x)
        operator("fake_channel_wise_quantize_dequantize_abs_max", "Out OutScale", X=x, quant_axis=1)
        operator(
            "fake_quantize_dequantize_moving_average_abs_max", "Out OutScale", X=x, InScale=weight(1), is_test=True
        )
        for kind in "quantize_linear", "dequantize_linear":
            operator(kind, "Y", X=x, Scale=weight(4), ZeroPoint=weight(4), quant_axis=1)
            operator(kind, "Y", X=x, Scale=weight(1), ZeroPoint=weight(1), quant_axis=-1)
        executor = P.static.Executor()
        P.static.save_inference_model(str(folder / "model"), [x], outputs, executor)
        record(folder, ["model.pdmodel"], [given], executor.run(feed={"x": given}, fetch_list=outputs))
    P.disable_static()


def maps():
    return [normal(2, 4, 7, 8)]


def unary(x):
    return each(P, UNARY, x)


def activations(x):
    return [*each(F, ACTIVATIONS, x * 3), F.gelu(x, True)]


OPERATORS = {
    "unary": (lambda: of(unary), lambda: [uniform(3, 4)]), "activations": (lambda: of(activations), maps),
    "arithmetic": (lambda: of(arithmetic), lambda: [uniform(3, 4), uniform(1, 4)]),
    "reductions": (lambda: of(reductions), maps), "shapes": (lambda: of(shapes), maps),
    "indexing": (lambda: of(indexing), lambda: [normal(4, 5), integers(4, 4, 2)]),
    "pooling": (lambda: of(pooling), maps), "resizing": (lambda: of(resizing), maps),
    "layers": (lambda: of(each_layer, *layers()), maps),
    "recurrences": (lambda: of(recurrences, nn.GRU(3, 4, 2, "bidirect"), nn.SimpleRNN(3, 2, activation="relu"),
        nn.LSTM(3, 2)),
                    lambda: [normal(3, 5, 3), np.array([5, 2, 3])]),
    "regions": (lambda: of(regions, ops.DeformConv2D(4, 3, 3, padding=1)),
                lambda: [*maps(), corners(5, 14), np.array([2, 3], "int32")]),
}  # fmt: skip

if __name__ == "__main__":
    cases = {name: partial(save, *how) for name, how in ARCHITECTURES.items()}
    cases |= {"op-first-version": first_version} if SUFFIX == ".pdmodel" else {}
    run({**cases, **{f"op-{name}": partial(save, *how, free_batch=False) for name, how in OPERATORS.items()}})
