"""Exported libraries against eager mode, at the example's sizes and at others."""

import collections

import numpy as np
import pytest
from support.branching import Smoothing, collatz
from support.libraries import assert_agree, exported

import coldpress as T
from coldpress import nn
from coldpress._readers.layers import non_max_suppression
from coldpress.nn import functional as F

Dim = T.export.Dim
BATCH, BOTH = ({0: "batch"},), ({0: "batch", 1: "length"},)


def normal(*shapes):
    return [(T.randn(shape),) for shape in shapes]


def mlp():
    return nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 30))


def test_a_free_batch(tmp_path):
    model = mlp()
    library = exported(tmp_path, model, *normal((5, 40)), BATCH, normal(*((n, 40) for n in (1, 2, 3, 4, 7, 100, 5000))))
    assert library.description["inputs"] == [
        {"name": "input", "dtype": "float32", "shape": ["batch", 40], "most": [1 << 20, 40]}
    ]


def test_a_convolutional_network_at_any_batch_and_size(tmp_path):
    norm = nn.BatchNorm2d(16)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), norm, nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.Conv2d(32, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    others = normal((1, 3, 3, 3), (3, 3, 17, 90), (9, 3, 64, 5))
    library = exported(tmp_path, model, *normal((1, 3, 32, 32)), ({0: "batch", 2: "height", 3: "width"},), others)
    with pytest.raises(ValueError, match="does not take inputs of these sizes"):
        library(T.randn(1, 3, 2, 9))


def test_sizes_that_the_model_refuses_are_refused(tmp_path):
    down, up = nn.Conv2d(3, 16, 3, 4, 1), nn.ConvTranspose2d(16, 3, 4, 4)
    others = normal((1, 3, 4, 8), (1, 3, 52, 8))
    library = exported(tmp_path, lambda x: x + up(down(x)), *normal((1, 3, 32, 8)), {2: "height"}, others)
    with pytest.raises(ValueError, match="height in steps of 4 from 32, but its size along axis 2 is 30"):
        library(T.randn(1, 3, 30, 8))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Parameter(T.randn(70, 32))
        self.layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)

    def forward(self, tokens, mask):
        states = self.layer(self.words(tokens) + self.places[: tokens.shape[1]], src_key_padding_mask=~mask)
        return {"states": states, "mean": states.mean((0, 1)) / tokens.shape[1] ** 0.5}


def sentences(*shapes):
    return [(T.randint(50, shape), T.arange(shape[1]).expand(shape) < max(shape[1] - 2, 1)) for shape in shapes]


def test_a_transformer_at_any_batch_and_length(tmp_path):
    shapes = [{0: "batch", 1: Dim("length", max=70)}] * 2
    others = sentences((1, 1), (1, 2), (5, 1), (2, 4), (3, 16), (1, 32), (8, 70))
    library = exported(tmp_path, Encoder(), *sentences((2, 9)), shapes, others)
    tokens, mask = sentences((2, 5))[0]
    assert_agree(library(mask=mask, tokens=tokens.int()), library(tokens, mask))
    with pytest.raises(ValueError, match="length from 1 to 70, but its size along axis 1 is 71"):
        library(*sentences((1, 71))[0])
    with pytest.raises(ValueError, match=r"'mask' must have the shape \(batch, length\) with length = 5, but .* is 4"):
        library(tokens, mask[:, :4])
    with pytest.raises(IndexError, match=r"index -3 is out of bounds for dimension 0 with size 50 \(in words\)"):
        library(tokens * 0 - 3, mask)
    with pytest.raises(TypeError, match="must be of int64, not float32"):
        library(tokens.float(), mask)


@pytest.mark.parametrize("kind", [nn.LSTM, pytest.param(nn.GRU, marks=pytest.mark.full)])
def test_a_recurrent_layer_at_any_length(kind, tmp_path):
    model = kind(6, 20, 2, batch_first=True, bidirectional=True)
    exported(tmp_path, model, *normal((2, 5, 6)), BOTH, normal((1, 1, 6), (1, 300, 6), (37, 3, 6)))


def written_in_place(x):
    out = T.empty(len(x), 7)
    out[:, :4], out[:, 4:] = x[:, 1:] * 2, T.tensor([1.0, len(x), 2 * len(x)])
    x += 1
    return out, x


Pair = collections.namedtuple("Pair", "best rest")
FUNCTIONS = {
    "across the batch": lambda x: (x - x.mean(0)) / (x.sum() + x.var(0, correction=0)).abs().add(1),
    "sorted": lambda x: Pair(x.sort(0).values, [x.argmax(0), None, 3, x.cumsum(0)]),
    "a clipped slice": lambda x: x[:6].flip(0).T @ x[-6:],
    "its input and a view": lambda x: (x, x[1::2], x.T),
    "written in place": written_in_place,
    "windows": lambda x: F.pad(x, (0, 0, 2, 2)).unfold(0, 3, 2).sum(-1),
    "bits": lambda x: x.view(T.int32) >> 23,
    "a mask": lambda x: (x[x[:, 0] > 0].softmax(1).sum(0), (x > 1).nonzero(), x[x > 0]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_any_number_of_rows(name, tmp_path):
    others = [*normal((1, 5), (2, 5), (6, 5), (7, 5), (1000, 5)), (-T.ones(4, 5),)]
    exported(tmp_path, FUNCTIONS[name], *normal((4, 5)), BATCH, others)


def test_detections_have_a_stated_maximum(tmp_path):
    def detect(boxes, scores):
        rows = non_max_suppression(boxes, scores, 5, 0.3, 0.6)
        return scores[0, rows[:, 1], rows[:, 2]].sort(descending=True).values[:8], rows

    cases = [(T.rand(1, 40, 4), T.rand(1, 3, 40) * top) for top in (1, 0.62, 0.1, 9)]
    library = exported(tmp_path, detect, cases[0], others=cases[1:])
    assert [each["most"] for each in library.description["outputs"]] == [[8], [15, 3]]


def indexing_by_a_tensor(x):
    out = T.zeros_like(x)

    def step(i):
        out[i, 1:] = x[-1 - i][x[i].argmax()] + out[i - 1, :4]
        return i + 1

    T.while_loop(lambda i: i < len(x), step, (0,))
    return out


def viterbi(x):
    crf = T.models.CRF(5).requires_grad_(False)
    crf.transitions.copy_(T.arange(25.0).sin().view(5, 5))
    return crf.decode(x[None], x[None, :, 0] < 9)


@pytest.mark.parametrize("model", [collatz, Smoothing, indexing_by_a_tensor, viterbi])
def test_branches_and_loops(model, tmp_path):
    model = model() if isinstance(model, type) else model
    exported(tmp_path, model, *normal((4, 5)), BATCH, [*normal((1, 5), (3, 5), (50, 5)), (T.zeros(2, 5),)])


def test_branches_and_loops_are_plain_python_elsewhere():
    x = T.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    total, partial = T.scan(lambda carry, column: (carry * column, carry + column), T.ones(2), x, dim=1)
    assert (total.tolist(), partial.tolist()) == ([2, 12], [[2, 4], [3, 7]])
    T.cond(total.sum() > 0, T.sum, T.prod, (total,)).backward()
    assert x.grad.tolist() == [[2, 1], [4, 3]] and T.compile(collatz)(T.full((1, 1), 0.6))[1] == 8
    with pytest.raises(RuntimeError, match="must agree in number, type and shape"):
        T.while_loop(lambda x: x.sum() < 9, lambda x: x.repeat(2), T.ones(1))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", T.zeros(1))

    def forward(self, x):
        return x * self.calls.add_(1)


def leaking(x):
    kept = []
    T.cond(x.sum() > -99, lambda: kept.append(x + 1) or x, lambda: -x)
    return kept[0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"brings data to Python.*test_export.py:\d+.*coldpress.cond"),
        (lambda x: T.while_loop(lambda n: n < 3, lambda n: n + int(n) + 1, (0,)), "brings data to Python"),
        (lambda x: x + 1 if len(x) == 1 else x * 3, "takes other steps when batch is 1"),
        (lambda x: sum(x.unbind()), "other steps at other sizes"),
        (lambda x: x + T.rand(5), "draws random numbers"),
        (T.linalg.svdvals, "NumPy computes"),
        (lambda x: x[x.sum(1).argmax()].zero_(), "writes through"),
        (Counting(), "changes its own 'calls'"),
        (leaking, "made within a branch"),
        (lambda x: T.cond(x.sum() > 0, lambda: x, lambda: x[0]), "must agree"),
    ],
)
def test_what_cannot_be_exported_is_named(model, message, tmp_path):
    with pytest.raises(RuntimeError, match=message):
        T.export(model, T.randn(4, 5), tmp_path / "model.so", dynamic_shapes=BATCH)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.dll", {}, "must end in .so"),
        ("model.so", {"target": "mars"}, "no target named 'mars'"),
        ("model.so", {"target": "ios"}, "is written as .a"),
        ("model.so", {"weights": "int4"}, "can be stored as"),
        ("model.so", {"prefix": "a b"}, "not a name that C allows"),
        ("mine.so", {}, "would replace"),
        ("absent/model.so", {}, "does not exist"),
        ("model.so", {"dynamic_shapes": {0: Dim("batch", min=5)}}, "batch is 4 in the example"),
    ],
)
def test_bad_options(name, options, message, tmp_path):
    (tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(ValueError, match=message):
        T.export(T.relu, T.randn(4, 5), tmp_path / name, **options)


@pytest.mark.parametrize(
    ("precision", "share", "tolerance"), [("float32", 1, 1e-5), ("float16", 0.5, 1e-3), ("int8", 0.25, 0.02)]
)
def test_weights_in_a_side_file(precision, share, tolerance, tmp_path):
    model, x = mlp(), T.randn(20, 40)
    exported(tmp_path, model, (x,), BATCH, normal((1, 40)), tolerance, weights=precision, side_file=True)
    content = (tmp_path / "model.so.weights").read_bytes()
    assert 0 < len(content) - share * 4 * (40 * 64 + 64 * 30) < 1200
    flipped = bytearray(content)
    flipped[1000] ^= 1
    for damaged, message in (
        (flipped, "checksum"),
        (content[:-64], "truncated"),
        (b"", "empty"),
        (b"x" * 99, "not Cold"),
    ):
        (tmp_path / "other").write_bytes(damaged)
        with pytest.raises(ValueError, match=f"other: .*{message}"):
            T.load_library(tmp_path / "model.so", tmp_path / "other")


def test_a_quantized_model(tmp_path):
    images = T.randn(4, 4, 12, 12)
    model = T.quantize(nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(800, 6)).eval(), [images])
    exported(tmp_path, model, (images,), BATCH, normal((1, 4, 12, 12), (9, 4, 12, 12)))


def test_a_library_is_never_stale_and_leaves_the_model_alone(tmp_path):
    model, x = mlp().train(), T.randn(5, 40)
    T.export(model, x, tmp_path / "model.so")
    first = T.load_library(tmp_path / "model.so")
    assert model.training
    second = exported(tmp_path, mlp(), (x,))
    assert_agree(first(x), model.eval()(x))
    assert not T.allclose(first(x), second(x.numpy()))
    with pytest.raises(ValueError, match=r"must have the shape \(5, 40\), but its size along axis 0 is 6"):
        first(T.randn(6, 40))
    first.close()
    with pytest.raises(RuntimeError, match="closed"):
        first(x)
    content = (tmp_path / "model.so").read_bytes()
    for damaged, message in ((content[:9000], "truncated"), (b"text", "not a shared library")):
        (tmp_path / "other.so").write_bytes(damaged)
        with pytest.raises(ValueError, match=message):
            T.load_library(tmp_path / "other.so")


def test_arguments_that_are_not_tensors_are_fixed(tmp_path):
    def model(parts, scale=1.0, *, shift):
        return parts["a"] * scale + parts["b"][0] + shift

    parts, shift = {"a": T.randn(3), "b": [T.randn(3)]}, T.randn(1)
    T.export(model, (parts, 2.0), tmp_path / "model.so", kwargs={"shift": shift}, prefix="mine")
    library = T.load_library(tmp_path / "model.so")
    assert (
        library.input_names == ("parts_a", "parts_b_0", "shift") and "mine_run(" in (tmp_path / "model.h").read_text()
    )
    assert_agree(library(parts, shift=shift), model(parts, 2.0, shift=shift))
    with pytest.raises(ValueError, match=r"scale was 2\.0"):
        library(parts, 3.0, shift)


def test_the_portable_target_has_an_edition_for_each_processor(tmp_path, monkeypatch):
    if not T._base.target.current().is_x86:
        pytest.skip("this is not an x86 processor")
    model, x = mlp().eval(), T.randn(20, 40)
    wide = exported(tmp_path, model, (x,), target="x86-64")(x)
    monkeypatch.setenv("COLDPRESS_TARGET", "sse")
    narrow = T.load_library(tmp_path / "model.so")(x)
    assert_agree(narrow, wide)
    assert np.array_equal(narrow, wide) == (len(T._base.target.runnable()) == 1)  # SSE has no FMA, and rounds otherwise


@pytest.mark.parametrize(
    ("target", "name", "mark"),
    [
        ("aarch64", "m.so", b"GLIBC_2.17"),
        ("android", "m.a", b"\x7fELF\x02\x01\x01"),
        ("android", "m.so", b"libc.so\0"),
        ("ios", "m.a", b"\xcf\xfa\xed\xfe\x0c\0\0\x01"),
        ("ios-simulator", "m.a", b"_coldpress_run"),
        (None, "m.wasm", b"\0asm"),
        (None, "m.a", b"!<arch>"),
        (None, "m.onnx", b"Relu"),
    ],
)
def test_every_target_builds(target, name, mark, tmp_path):
    files = T.export(mlp(), T.randn(20, 40), tmp_path / name, target).files
    assert (
        files[-1] == tmp_path / name and mark in files[-1].read_bytes() and sorted(files) == sorted(tmp_path.iterdir())
    )
