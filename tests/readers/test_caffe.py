"""Caffe's text, its mean files, and the layers of its forks that no installed program computes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import coldpress
from coldpress._formats.errors import InputError
from coldpress._readers.caffe import text
from coldpress._readers.caffe.blobs import SCHEMA
from coldpress._readers.caffe.weights import fill

RECIPE = Path(__file__).parents[1] / "samples" / "recipe"


def network(folder, layers, inputs="x"):
    path = folder / "net.prototxt"
    path.write_text("".join(f'input: "{name}"\n' for name in inputs) + layers)
    return coldpress.load_model(path)


def test_text_takes_every_form_that_protobuf_does():
    found = text.parse(
        """a: 1.5e-3f, b: [1, -0x10]; c < d: 'x\\"\\101' "y" > # a { note\n c: { e: MAX f: true g: -inf }"""
    )
    assert found == {"a": [0.0015], "b": [1, -16], "c": [{"d": ['x"Ay']}, {"e": ["MAX"], "f": [True], "g": [-np.inf]}]}


@pytest.mark.parametrize(
    ("content", "message"),
    [("a {\n b: 1 }\n}", "line 3 has '}'"), ("a { b: ", "truncated"), ('a: "b', "truncated"), ("a {" * 99, "nesting")],
)
def test_bad_text_is_located(content, message):
    with pytest.raises(InputError, match=message):
        text.parse(content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_saved_on_windows_reads_the_same(encoding, tmp_path):
    shutil.copytree(RECIPE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "net.prototxt").write_text((RECIPE / "net.prototxt").read_text(), encoding, newline="\r\n")
    assert coldpress.load_model(tmp_path / "net.prototxt", RECIPE / "first.caffemodel").output_names[-1] == "accuracy"


def test_a_data_layer_centres_and_scales_its_input(tmp_path):
    def transformed(folder, **options):
        model = coldpress.load_model(folder / "net.prototxt", RECIPE / "first.caffemodel", "data", **options)
        return model(coldpress.zeros(1, 3, 4, 5))[0].numpy()

    mean = transformed(RECIPE) * -100
    assert mean.min() > 25 and mean.std() > 30
    shutil.copy(RECIPE / "net.prototxt", tmp_path)
    with pytest.raises(InputError, match=r"mean file, 'mean\.binaryproto', is not beside it"):
        transformed(tmp_path)
    np.save(tmp_path / "mean.npy", mean)
    for given in (RECIPE / "mean.binaryproto", tmp_path / "mean.npy"):
        np.testing.assert_allclose(transformed(tmp_path, mean=given) * -100, mean, 1e-5)
    np.testing.assert_allclose(transformed(tmp_path, mean=[100, 200, 300])[:, 0, 0], [-1, -2, -3], 1e-5)
    with pytest.raises(InputError, match="is a mean picture, not weights"):
        coldpress.load_model(RECIPE / "net.prototxt", RECIPE / "mean.binaryproto")


def test_weights_may_be_raw_halves(tmp_path):
    blob = {"shape": {"dim": [1, 2]}, "raw_type": 2, "raw_data": np.float16([0.5, 3]).tobytes()}
    stored = SCHEMA.new("Network", layer=[{"name": b"fc", "blobs": [blob]}])
    (tmp_path / "net.caffemodel").write_bytes(stored.SerializeToString())
    layer = """layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y"
    inner_product_param { num_output: 1 bias_term: false } }"""
    assert network(tmp_path, layer)(coldpress.ones(1, 2)).item() == 3.5


def test_a_solver_is_not_taken_for_a_network():
    with pytest.raises(InputError, match="describes a solver"):
        coldpress.load_model(RECIPE / "sgd.prototxt", RECIPE / "first.caffemodel")


def test_a_filler_that_states_its_values_needs_no_file(tmp_path):
    layer = """input_shape { dim: [1, 1, 2, 2] } layer { name: "up" type: "Deconvolution" bottom: "x" top: "y"
    convolution_param { num_output: 1 kernel_size: 4 stride: 2 pad: 1 bias_term: false
    weight_filler { type: "bilinear" } } }"""
    assert network(tmp_path, layer)(coldpress.tensor([[[[0.0, 4], [0, 4]]]]))[0, 0, 1].tolist() == [0, 1, 3, 3]


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ({"type": "xavier"}, 0, 450**-0.5), ({"type": "msra", "variance_norm": "FAN_OUT"}, 0, 360**-0.5),
        ({"type": "xavier", "variance_norm": "AVERAGE"}, 0, 585**-0.5),
        ({"type": "uniform", "min": -2}, -0.5, 0.75**0.5), ({"type": "gaussian", "std": 2, "sparse": 20}, 0, 1),
        ({"type": "positive_unitball"}, 1 / 450, 3**-0.5 / 450),
    ],
)  # fmt: skip
def test_fillers_have_caffes_spread(filler, mean, deviation):
    values = fill("w", (80, 50, 3, 3), filler, np.random.default_rng(0))
    assert values.mean() == pytest.approx(mean, abs=deviation / 30) and values.std() == pytest.approx(deviation, 0.03)


def test_a_detector_that_finds_nothing_gives_a_blank_row_for_each_picture(tmp_path):
    layer = """layer { type: "DetectionOutput" bottom: ["x", "y", "z"] top: "found"
    detection_output_param { num_classes: 2 confidence_threshold: 0.5 } }"""
    model, priors = network(tmp_path, layer, "xyz"), coldpress.tensor([[[0, 0, 0.5, 0.5], [1, 1, 1, 1]]])
    offsets = coldpress.full((2, 4), 0.25)
    assert model(offsets, coldpress.zeros(2, 2), priors).tolist() == [[[[0] + [-1] * 6, [1] + [-1] * 6]]]
    found = model(offsets, coldpress.tensor([[1, 0], [0.25, 0.75]]), priors)
    assert found.tolist() == [[[[1, 1, 0.75, 0.25, 0.25, 0.75, 0.75]]]]


def test_faster_rcnns_python_layer_proposes_its_anchors(tmp_path):
    layer = """layer { type: "Python" bottom: ["x", "y", "z"] top: "rois"
    python_param { module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "'feat_stride': 16" } }"""
    scores = coldpress.zeros(1, 18, 20, 20)
    scores[0, 9, 10, 12] = 1  # the first anchor is (-84, -40, 99, 55), and decoding adds a pixel to its far sides
    rows = network(tmp_path, layer, "xyz")(scores, coldpress.zeros(1, 36, 20, 20), coldpress.tensor([[320.0, 320, 1]]))
    assert rows[0].tolist() == [0, 108, 120, 292, 216] and len(rows) <= 300


def test_unpooling_puts_maxima_back(tmp_path):
    layers = """layer { type: "Pooling" bottom: "x" top: ["y", "mask"] pooling_param { kernel_size: 2 stride: 2 } }
    layer { type: "Upsample" bottom: ["y", "mask"] top: "z" upsample_param { scale: 2 } }"""
    x = coldpress.tensor([[[[1.0, 5, 2, 0], [3, 4, 7, 6]]]])
    assert network(tmp_path, layers)(x).tolist() == [[[[0, 5, 0, 0], [0, 0, 7, 0]]]]
