"""ONNX files against ONNX Runtime, and the standard's own node tests."""

import functools
import importlib
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.runner import Runner

import coldpress
from coldpress._formats.errors import InputError
from coldpress._readers.module import UnsupportedModel
from coldpress.onnx import backend

onnxruntime.disable_telemetry_events()
SAMPLES = Path(__file__).parents[1] / "samples" / "models" / "onnx"
SAMPLED_OPERATORS = (
    "cast", "conv", "convtranspose", "averagepool", "lstm", "gru", "resize", "scan", "slice", "gathernd", "pad",
    "quantizelinear", "qlinearconv", "layernormalization", "nonmaxsuppression", "roialign", "if_", "split", "scatternd",
)  # fmt: skip
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero)")
# Their expected values hold NumPy's rounding errors, in float16 or float32, which exceed the tolerance.
ROUNDED = {"test_attention_4d_causal_fp16_expanded", "test_dft_inverse", "test_dft_inverse_opset19"}


def build(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
    return model


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def assert_matches_runtime(model, *inputs, tolerance=1e-4):
    session = onnxruntime.InferenceSession(model if isinstance(model, (str, Path)) else model.SerializeToString())
    expected = session.run(None, {slot.name: x for slot, x in zip(session.get_inputs(), inputs)})
    for got, wanted in zip(backend.run_model(model, inputs), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)


def flattened(values):
    for value in values:
        if isinstance(value, list):
            yield from flattened(value)
        else:
            yield numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case):
    try:
        prepared = backend.prepare(case.model)
    except UnsupportedModel as error:
        assert any(node.op_type in str(error) for node in case.model.graph.node)
        return "refused"
    for inputs, expected in case.data_sets:
        got = prepared.run(inputs)
        if RANDOM.match(case.name):
            return "random"
        tolerances = (2e-3, 1e-6) if case.name in ROUNDED else (case.rtol, case.atol)
        Runner.assert_similar_outputs([*flattened(expected)], [*flattened(got)], *tolerances)
    return "rounded" if case.name in ROUNDED else "passed"


@functools.cache
def cases_of(module):
    """Importing one of ONNX's modules of tests makes its cases."""
    made = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"onnx.backend.test.case.node.{module}")
    kind = module.strip("_")
    return [case for case in made if any(node.op_type.lower() == kind for node in case.model.graph.node[-1:])]


@pytest.mark.parametrize("module", SAMPLED_OPERATORS)
def test_a_sample_of_the_node_tests(module):
    cases = cases_of(module)
    assert "passed" in {outcome(case) for case in cases[:: max(len(cases) // 5, 1)]}


@pytest.mark.full
def test_all_node_tests_pass_or_are_refused_by_name():
    with warnings.catch_warnings(action="ignore"):
        cases = importlib.import_module("onnx.backend.test.loader").load_model_tests(kind="node")
    outcomes = []
    for case in cases:
        try:
            outcomes.append(outcome(case))
        except Exception as error:
            outcomes.append(f"{case.name}: {error}"[:200])
    print({kind: outcomes.count(kind) for kind in set(outcomes)})
    assert set(outcomes) <= {"passed", "refused", "random", "rounded"}
    assert outcomes.count("passed") > 0.95 * len(cases)


@pytest.mark.full
def test_minilm_matches_at_several_lengths(planned):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    session, model = onnxruntime.InferenceSession(path), coldpress.load_model(path).requires_grad_(False)
    assert "encoder.layer.0.attention.self.query.weight" in model.state_dict()
    for shape in [(1, 5), (3, 37), (2, 128)]:
        tokens = np.random.default_rng(0).integers(1000, 9000, shape)
        inputs = tokens, np.arange(shape[1]) < shape[1] - np.arange(shape[0])[:, None] * 3, tokens % 2
        (expected,) = session.run(None, {name: x.astype(np.int64) for name, x in zip(model.input_names, inputs)})
        for run in (model, coldpress.compile(model)):
            np.testing.assert_allclose(run(*map(coldpress.tensor, inputs)), expected, atol=1e-4)
    assert planned["flushes"] == 3


@pytest.mark.parametrize(("name", "shape"), [("convnet", (3, 3, 8, 8)), ("sequences", (5, 2, 3))])
def test_samples(name, shape):
    assert_matches_runtime(SAMPLES / name / "model.onnx", normal(*shape))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample <scales = [1.0, 1.0, 2.0, 1.5], mode = "linear"> (x)'),
        (7, "a = Slice <starts = [1], ends = [99], axes = [2]> (x)  y = Clip <min = -0.5> (a)"),
        (9, 'a = Pad <pads = [0, 0, 1, 2, 0, 0, 2, 0], mode = "reflect"> (x)  y = Softmax <axis = 2> (a)'),
        (9, "y, places = TopK <k = 2> (x)"),
        (10, "y = Resize (x, scales)"),
        (11, "a = Unsqueeze <axes = [0, -1]> (x)  y = ReduceSum <axes = [2], keepdims = 0> (a)"),
        (11, 'y = ConvTranspose <strides = [2, 3], auto_pad = "SAME_UPPER"> (x, kernel)'),
        (11, 'y = AveragePool <kernel_shape = [3, 2], strides = [2, 2], auto_pad = "SAME_LOWER"> (x)'),
        (13, 'y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, "", scales)'),
        (13, 'y = Resize <mode = "cubic"> (x, "", scales)'),
    ],
)
def test_older_versions(opset, body):
    weights = {"scales": np.float32([1, 1, 1.7, 2.5]), "kernel": normal(2, 3, 3, 3)}
    used = {name: array for name, array in weights.items() if f"{name})" in body}
    assert_matches_runtime(build(f"net (float[2, 2, 5, 6] x) => (y) {{ {body} }}", opset, **used), normal(2, 2, 5, 6))


BLOCK = """block (float[batch, length, 4] x, float[batch, 1, length] mask) => (y) {
    mean = ReduceMean <axes = [-1]> (x)  centred = Sub (x, mean)  squares = Pow (centred, two)
    variance = ReduceMean <axes = [-1]> (squares)  safe = Add (variance, eps)  deviation = Sqrt (safe)
    unit = Div (centred, deviation)  scaled = Mul (unit, gain)  normed = Add (scaled, shift)
    product = MatMul (normed, weight)  query = Add (shift, product)  keys = Transpose <perm = [0, 2, 1]> (normed)
    raw = MatMul (query, keys)  cooled = Div (raw, two)  masked = Add (cooled, mask)
    chances = Softmax <axis = -1> (masked)  mixed = MatMul (chances, x)
    inner = Div (mixed, root)  curve = Erf (inner)  gate = Add (curve, one)  twice = Mul (mixed, gate)
    out = Mul (twice, half)
    shape = Shape (x)  batch = Gather (shape, first)  listed = Unsqueeze <axes = [0]> (batch)
    flat = Concat <axis = 0> (listed, rest)  y = Reshape (out, flat)
}"""


def test_layers_that_were_taken_apart_run_whole_in_one_plan_and_keep_their_names(tmp_path, planned):
    numbers = {"two": 2, "eps": 1e-3, "root": 2**0.5, "one": 1, "half": 0.5}
    weights = {"gain": normal(4), "shift": normal(5)[:4], "weight": normal(4, 4), "first": 0, "rest": [-1]}
    proto = build(BLOCK, 11, **weights, **{name: np.float32(number) for name, number in numbers.items()})
    inputs = normal(2, 3, 4), normal(2, 1, 3)
    assert_matches_runtime(proto, *inputs)
    onnx.save(proto, tmp_path / "block.onnx")
    model = coldpress.load_model(tmp_path / "block.onnx")
    assert [step.node.operator.removeprefix("coldpress.") for step in model._routine.steps] == [
        "LayerNormalization", "Linear", "Transpose", "Attention", "Gelu", "Sizes", "Reshape",
    ]  # fmt: skip
    coldpress.compile(model.requires_grad_(False))(*map(coldpress.tensor, inputs))
    assert (planned["flushes"], planned["plans"]) == (1, 1)
    mean, chances = coldpress.load_model(tmp_path / "block.onnx", outputs=["mean", "chances"])(*inputs)
    np.testing.assert_allclose(mean.detach(), inputs[0].mean(-1, keepdims=True), atol=1e-6)
    np.testing.assert_allclose(chances.detach().sum(-1), 1, atol=1e-6)


def test_batch_norm_and_dropout_follow_the_mode():
    model = coldpress.load_model(SAMPLES / "convnet" / "model.onnx", outputs=["b", "kept"])
    x, mean = coldpress.tensor(normal(8, 3, 8, 8)), model.norm_mean.clone()
    assert model(x)[1].all() and model.norm_mean.equal(mean)
    normed, kept = model.train()(x)
    coldpress.testing.assert_close(normed.mean((0, 2, 3)), model.norm_shift, atol=1e-5, rtol=0)
    assert not kept.all() and not model.norm_mean.equal(mean)


@pytest.fixture
def external(tmp_path):
    """A model whose weight lies in another file, and a function that says where."""
    (tmp_path / "net").mkdir()
    (tmp_path / "net" / "weights").write_bytes(normal(4).tobytes())
    (tmp_path / "secret").write_bytes(bytes(16))

    def write(**entries):
        model = build("net (float[4] x) => (y) { y = Add (x, w) }")
        weight = model.graph.initializer.add(name="w", dims=[4], data_type=1, data_location=1)
        for key, value in entries.items():
            weight.external_data.add(key=key, value=str(value))
        (tmp_path / "net" / "model.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "net" / "model.onnx"

    return write


def test_external_data_stays_in_the_models_folder(external, tmp_path):
    np.testing.assert_array_equal(coldpress.load_model(external(location="weights")).w.detach(), normal(4))
    (tmp_path / "net" / "link").symlink_to(tmp_path / "secret")
    for location in ("../secret", tmp_path / "secret", "link", "a/../../secret"):
        with pytest.raises(InputError, match="outside the model's folder"):
            coldpress.load_model(external(location=location))


@pytest.mark.parametrize(
    ("entries", "message"),
    [({"location": "gone"}, "not beside it"), ({"offset": 4}, "truncated"), ({"length": 1 << 40}, "set aside")],
)
def test_external_data_is_checked(external, entries, message):
    with pytest.raises(InputError, match=message):
        coldpress.load_model(external(**{"location": "weights", **entries}))


def test_a_function_that_calls_itself_is_refused():
    text = (
        'net (float x) => (y) { y = a.Again (x) } <domain: "a", opset_import: []> Again (x) => (y) { y = a.Again (x) }'
    )
    with pytest.raises(InputError, match="nesting"):
        backend.prepare(build(text))


def test_the_backend_interface():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert backend.run_node(node, [np.int32([5]), np.int32([3])])["c"].tolist() == [2]
    model = build('net (float x) => (z) { y = Odd (x)  w = Pad <mode = "fancy"> (y)  z = my.Own (w) }')
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA") and not backend.is_compatible(model)
    with pytest.raises(InputError, match=r"Odd, Pad \(mode=fancy\), my.Own"):
        backend.prepare(model)


def test_a_small_file_cannot_ask_for_much_memory():
    copies = " ".join(f"w{n} = Identity (w)  y{n + 1} = Add (y{n}, w{n})" for n in range(1100))
    with pytest.raises(InputError, match="declares but does not store"):
        backend.prepare(build(f"net (float y0) => (y1100) {{ {copies} }}", w=np.zeros(1 << 18, np.float32)))
    model = build("net (float x) => (y) { y = Add (x, w) }")
    parts = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [1 << 30]))
    with pytest.raises(InputError, match="declares but does not store"):
        backend.prepare(model)


def test_exponents_and_epsilons_are_not_learned():
    weights = {"two": np.float32([2]), "w": normal(3, 1), "b": normal(1)}
    model = build("net (float[2, 3] x) => (y) { p = MatMul (x, w)  s = Add (p, b)  y = Pow (s, two) }", **weights)
    assert [name for name, _ in backend.prepare(model).module.named_parameters()] == ["w", "b"]


@pytest.mark.parametrize("opset", [13, 16])
def test_half_pixel_regions_are_written_in_an_opset_that_lacks_them(opset, tmp_path):
    model = build("""g (float[1, 2, 8, 8] x, float[2, 4] boxes, int64[2] pictures) => (float[2, 2, 2, 2] y) {
        y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(x, boxes, pictures)
    }""")
    onnx.save(model, tmp_path / "first.onnx")
    arrays = normal(1, 2, 8, 8), np.float32([[1.2, 1.2, 1.9, 2.9], [0.7, 0.7, 7.3, 7.3]]), np.zeros(2, np.int64)
    opened, names = coldpress.load_model(tmp_path / "first.onnx"), ["x", "boxes", "pictures"]
    inputs = tuple(map(coldpress.tensor, arrays))
    written = coldpress.onnx.export(opened, inputs, tmp_path / "second.onnx", input_names=names, opset_version=opset)
    assert any(each.op_type == "RoiAlign" for each in written.graph.node) == (opset == 16)
    first, second = (
        onnxruntime.InferenceSession(tmp_path / name).run(None, dict(zip(names, arrays)))[0]
        for name in ("first.onnx", "second.onnx")
    )
    np.testing.assert_allclose(second, first, atol=1e-5)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_a_region_is_aligned_whatever_the_others_are(mode, samples):
    model = build(f"""g (float[2, 3, 8, 8] x, float[n, 4] boxes, int64[n] pictures) => (float[n, 3, 2, 2] y) {{
        y = RoiAlign<mode="{mode}", output_height=2, output_width=2, sampling_ratio={samples}>(x, boxes, pictures)
    }}""")
    x, boxes = normal(2, 3, 8, 8) - 5, np.float32([[1.2, 1.2, 2.9, 2.9], [0.7, 0.7, 7.3, 7.3], [5.1, -3.2, 12.4, 3.3]])
    assert_matches_runtime(model, x, boxes, np.array([0, 1, 0]))
    assert backend.run_model(model, [x, boxes[:0], np.zeros(0, np.int64)])[0].shape == (0, 3, 2, 2)
