"""What is exported computes the same in ONNX Runtime, also at sizes that the export never saw."""

import io
import math

import numpy as np
import onnx
import onnxruntime
import pytest

import coldpress as cp
import coldpress.nn.functional as F
from coldpress import nn
from coldpress._base import trees
from coldpress._capture.program import CaptureError

onnxruntime.disable_telemetry_events()


def assert_agrees(proto, model, *inputs):
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    got = session.run(None, {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs)})
    with cp.no_grad():
        expected = [each for each in trees.leaves(model(*(x.clone() for x in inputs))) if each is not None]
    for number, (a, b) in enumerate(zip(got, expected, strict=True)):
        np.testing.assert_allclose(a, b.numpy(), rtol=1e-3, atol=2e-5, strict=True, err_msg=f"output {number}")


def writes(x):
    y = x * 2
    row, same = y[:, 1], y.flatten(1)
    y[:, 0] += 1
    y[..., -1].relu_()
    y[y > 1] = 3
    y[:, :, 1:3] = x[:, :, :2]
    z = cp.zeros(len(x), 4, dtype=cp.float16)
    z += x[:, 0, :4]
    z.t()[1].fill_(2)
    return y, row, same, z.float()


def indexing(x):
    rows = cp.arange(len(x))
    return (
        x[:, -1], x[..., 1::2], x[None, :, -2:, None], x[rows, rows % 3], x[rows, :, rows % 5], x[:, [0, 2]], x[x > 0],
        x.gather(2, x.argsort(2)), x.topk(2).values, x.flip(1, 2), x.roll(1, 2), x.chunk(2, 2), x.repeat(2, 1, 2),
        x.scatter(2, x.argmax(2, True), 1.0), x.diagonal(1, 1, 2), x.unfold(2, 3, 2), x.tril(), x.cumsum(1),
        x.scatter_add(1, (x > 0).long(), x), F.one_hot(x.argmax(2), 5), x.narrow(1, x.shape[1] - 2, 2),
    )  # fmt: skip


def arithmetic(x):
    n = (x * 9).long()
    return (
        [f(x) for f in (F.relu6, F.elu, F.selu, F.celu, F.gelu, F.silu, F.mish, F.hardswish, F.softplus, F.logsigmoid)],
        [f(x) for f in (cp.expm1, cp.trunc, cp.round, cp.sign, cp.isfinite, cp.erfc, F.leaky_relu, F.softshrink)],
        x % 0.7, x // -0.3, n // 4, n % -3, n.fmod(3), n / 2, x.atan2(x.flip(0)), 2**x, x.clamp(x.mean(), None),
        (n > 0) & ~(x > 1), (x > 0) + (x < 1), x.var(1), x.logsumexp(2), x.norm(), x.max(1), x.argmin(), (x > 0).any(1),
        x.where(x > 0, 0), F.normalize(x, dim=1), cp.einsum("btc,bsc->bts", x, x), x.log_softmax(1),
    )  # fmt: skip


def sizes(x):
    batch, length, _ = x.shape
    return (
        x.reshape(batch * length, -1), x / math.sqrt(length), x[:, : length // 2], cp.arange(length) * batch,
        F.pad(x, (0, 0, 0, -length % 4)), cp.ones(batch, length + 1), cp.tensor([batch, 2 * length]),
        cp.linspace(0, 1, length), x.expand(3, -1, -1, -1),
        x[:, : min(length, 25)], x.transpose(0, 1).reshape(length, batch * 5),
    )  # fmt: skip


def images(x):
    return (
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.max_pool2d(x, 2, return_indices=True), F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, 3),
        F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 7), mode="bilinear"), F.avg_pool2d(x, x.shape[2:]),
        F.interpolate(x, x.shape[2:][::-1], mode="bicubic", align_corners=True), F.pixel_shuffle(x, 2),
        [F.pad(x, (1, 2, 0, 1), mode) for mode in ("constant", "reflect", "replicate", "circular")],
        F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False), F.local_response_norm(x, 3),
    )  # fmt: skip


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions, self.into, self.norm = nn.Embedding(40, 8), nn.Linear(5, 8), nn.RMSNorm(8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, x):
        y = self.layer(self.into(x) + self.positions(cp.arange(x.shape[1])), src_key_padding_mask=x[..., 0] > 9)
        return F.scaled_dot_product_attention(y, y, self.norm(y), is_causal=True), self.layer.self_attn(y, y, y)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6), nn.ReLU(True), nn.Conv2d(6, 6, 2, padding="same"),
        nn.GroupNorm(2, 6), nn.PReLU(6), nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), nn.InstanceNorm2d(4), nn.Dropout(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3),
    )  # fmt: skip


SEQUENCES, IMAGES = [(1, 6, 5), (9, 3, 5), (2, 31, 5)], [(1, 4, 12, 10), (9, 4, 7, 33)]
MODELS = {
    **{f.__name__: (lambda f=f: f, SEQUENCES) for f in (writes, indexing, arithmetic, sizes)},
    "images": (lambda: images, IMAGES),
    "convolutional": (convolutional, IMAGES),
    "encoder": (Encoder, SEQUENCES),
    "lstm": (lambda: nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True), SEQUENCES),
    "gru": (lambda: nn.GRU(5, 4, bias=False), SEQUENCES),
    "rnn": (lambda: nn.RNN(5, 4, nonlinearity="relu"), SEQUENCES),
}


@pytest.mark.parametrize("name", MODELS)
def test_free_sizes(name):
    make, shapes = MODELS[name]
    model, axes = make(), {0: "batch", 1: "length"} if len(shapes[0]) == 3 else {0: "batch", 2: "height", 3: "width"}
    proto = cp.onnx.export(model, (cp.randn(shapes[0]),), dynamic_shapes=(axes,))
    assert [dim.dim_param for dim in proto.graph.input[0].type.tensor_type.shape.dim if dim.dim_param] == [
        *axes.values()
    ]
    for shape in shapes:
        assert_agrees(proto, model.eval() if isinstance(model, nn.Module) else model, cp.randn(shape))


@pytest.mark.parametrize("opset", [11, 13, 17, 21])
def test_pytorchs_keywords(opset):
    model, file = convolutional()[:4], io.BytesIO()
    names = {"input_names": ["image"], "output_names": ["maps"], "dynamic_axes": {"image": [0], "maps": {0: "n"}}}
    cp.onnx.export(model, cp.randn(2, 4, 8, 8), file, opset_version=opset, do_constant_folding=True, **names)
    proto = onnx.load_from_string(file.getvalue())
    assert (proto.opset_import[0].version, proto.graph.input[0].name, proto.graph.output[0].name) == (
        opset,
        "image",
        "maps",
    )
    assert model.training and not model[1].num_batches_tracked
    assert_agrees(proto, model.eval(), cp.randn(3, 4, 8, 8))


def test_external_data_is_read_back(tmp_path):
    model, x = nn.Linear(30, 20), cp.randn(2, 30)
    cp.onnx.export(model, (x,), tmp_path / "net.onnx", external_data=True)
    assert (tmp_path / "net.onnx").stat().st_size < 1000
    cp.testing.assert_close(cp.load_model(tmp_path / "net.onnx")(x), model(x))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"brings data to Python.*test_onnx_export.py"),
        (lambda x: x.reshape(x.argmax() * 0 - 1), "brings data to Python"),
        (lambda x: sum(x.unbind()), "other steps at other sizes"),
        (lambda x: x * cp.tensor(np.ones(x.shape)), "made outside our ops"),
        (lambda x: x * 2 ** len(x), "cannot be told"),
        (lambda x: x * (len(x) > 16), "other steps"),
        (lambda x: x.reshape(2, 3), "does not take enough values"),
        (lambda x: x.lgamma() + x.erfinv(), "erfinv.*lgamma"),
    ],
)
def test_what_cannot_be_captured_is_refused(function, message):
    with pytest.raises(CaptureError, match=message):
        cp.onnx.export(function, (cp.rand(2, 3),), dynamic_shapes=({0: "batch"},))


def test_an_early_opset_keeps_its_weights_apart_if_asked(tmp_path):
    model, x = nn.Linear(64, 64), cp.randn(2, 64)
    cp.onnx.export(model, (x,), tmp_path / "model.onnx", opset_version=11, external_data=True)
    assert (tmp_path / "model.onnx.data").stat().st_size == model.weight.nbytes
    assert_agrees(onnx.load(tmp_path / "model.onnx"), model, x)


def test_an_empty_name_is_replaced_and_a_dynamic_shape_without_an_argument_is_refused():
    model, x = nn.Linear(4, 4), cp.randn(2, 4)
    assert_agrees(cp.onnx.export(model, (x,), input_names=[""]), model, x)
    with pytest.raises(CaptureError, match="dynamic_shapes has 2 entries"):
        cp.onnx.export(model, (x,), dynamic_shapes=(None, {0: "batch"}))
