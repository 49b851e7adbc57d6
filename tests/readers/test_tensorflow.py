"""TensorFlow's graphs and TFLite's files. The samples were made by the scripts in `savers`."""

import shutil

import numpy as np
import pytest
from support import zoos
from support.models import SAMPLES

import coldpress
from coldpress._formats.errors import InputError
from coldpress._readers import windows
from coldpress._readers.module import UnsupportedModel
from coldpress._readers.tflite.flatbuffers import flexible

SAVED = SAMPLES / "tensorflow" / "small_convnet.saved3"
QUANTISED = SAMPLES / "tflite" / "small_convnet.inner"
CASES = sorted(case.parent for name in ("tensorflow", "tflite") for case in (SAMPLES / name).glob("*/case.json"))


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{each}"' for each in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'name: "{name}" op: "{op}" {" ".join(fields)}'


def constant(name, sizes, values):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    return node(name, "Const", value=f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims} }} {values} }}")


def function(name, *nodes):
    signature = f'signature {{ name: "{name}" input_arg {{ name: "x" }} output_arg {{ name: "y" }} }}'
    body = " ".join(f"node_def {{ {each} }}" for each in nodes)
    return f'function {{ {signature} {body} ret {{ key: "y" value: "y:y:0" }} }}'


def graph(folder, *nodes, library="", encoding="utf-8"):
    nodes = [node("x", "Placeholder", dtype="type: DT_FLOAT"), *nodes]
    text = "# a comment\r\n" + "".join(f"node {{ {each} }}\r\n" for each in nodes) + f"library {{ {library} }}"
    (folder / "graph.txt").write_bytes(text.encode(encoding))
    return folder / "graph.txt"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_sample_matches_its_framework(case):
    zoos.check_case(case)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_graph_in_any_order(encoding, tmp_path):
    nodes = node("y", "Relu", "sum"), node("sum", "AddV2", "x", "shift"), constant("shift", [3], "float_val: [1, -2]")
    path = graph(tmp_path, *nodes, encoding=encoding)
    assert coldpress.load_model(path)(coldpress.ones(3)).tolist() == [2, 0, 0]
    assert coldpress.load_model(path, outputs="sum:0")(coldpress.ones(3)).tolist() == [2, -1, -1]
    assert coldpress.load_model(path, inputs="sum")(coldpress.tensor([-1.0, 5.0])).tolist() == [0, 5]


def test_bincount_counts_a_whole_matrix(tmp_path):
    size = node("size", "Const", value="tensor { dtype: DT_INT32 tensor_shape { } int_val: 3 }")
    nodes = node("i", "Cast", "x", DstT="type: DT_INT32"), size, node("y", "Bincount", "i", "size", "x")
    assert coldpress.load_model(graph(tmp_path, *nodes))(coldpress.tensor([[1.0, 2], [2, 7]])).tolist() == [0, 1, 4]


def test_only_the_inputs_that_are_named_are_taken(tmp_path):
    nodes = (
        node("labels", "Placeholder", dtype="type: DT_FLOAT"),
        node("y", "Relu", "x"),
        node("loss", "Sub", "y", "labels"),
    )
    path = graph(tmp_path, *nodes)
    assert coldpress.load_model(path).input_names == ("x", "labels")
    assert coldpress.load_model(path, outputs="y", inputs="x").input_names == ("x",)
    with pytest.raises(UnsupportedModel, match="the input 'labels'"):
        coldpress.load_model(path, inputs="x")


def test_all_that_is_missing_is_listed(tmp_path):
    nodes = node("a", "DecodeJpeg", "x"), node("b", "Relu", "a", novel="b: true"), node("c", "AssignAdd", "x", "x")
    with pytest.raises(UnsupportedModel, match=r"AssignAdd, DecodeJpeg, Relu \(novel\)"):
        coldpress.load_model(graph(tmp_path, *nodes, node("d", "Identity", "b", "^c")))


@pytest.mark.parametrize(
    ("nodes", "library", "message"),
    [
        ([node("a", "Relu", "b"), node("b", "Relu", "a")], "", "needs itself"),
        ([node("a", "Relu", "gone")], "", "no node named 'gone'"),
        ([constant("c", [1 << 20, 1 << 20], "float_val: 1"), node("a", "Mul", "x", "c")], "", "size in bytes of 'c'"),
        ([constant("c", [9], 'tensor_content: "abcd"'), node("a", "Mul", "x", "c")], "", "36 bytes, but it has 4"),
        ([node("a", "f", "x")], function("f", node("y", "f", "x")), "nesting of its functions"),
        ([node("v", "VariableV2"), node("a", "Mul", "x", "v")], "", "checkpoint"),
    ],
)
def test_a_faulty_graph(nodes, library, message, tmp_path):
    with pytest.raises(InputError, match=message):
        coldpress.load_model(graph(tmp_path, *nodes, library=library))


@pytest.mark.full
def test_calls_that_double_at_each_level_are_refused(tmp_path):
    levels = [function(f"f{n}", node("a", f"f{n + 1}", "x"), node("y", f"f{n + 1}", "a:y:0")) for n in range(30)]
    path = graph(tmp_path, node("a", "f0", "x"), library=" ".join([*levels, function("f30", node("y", "Relu", "x"))]))
    with pytest.raises(InputError, match="once calls are inlined"):
        coldpress.load_model(path)


def test_a_saved_models_batch_norm_is_put_together_and_follows_the_mode():
    model, (x,), _ = zoos.open_case(SAVED)
    statistics = {name: value.clone() for name, value in model.named_buffers() if "moving" in name}
    assert len(statistics) == 2 and len(list(model.parameters())) == 7
    assert not coldpress.allclose(model(x), model.train()(x))
    assert all(not coldpress.equal(value, model.get_buffer(name)) for name, value in statistics.items())


def test_a_saved_models_variables_and_signatures(tmp_path):
    folder = shutil.copytree(SAVED / "model", tmp_path / "model")
    index = folder / "variables" / "variables.index"
    assert coldpress.load_model(folder, signature="serve").output_names == ("output_0",)
    with pytest.raises(InputError, match=r"\['serve', 'serving_default'\]"):
        coldpress.load_model(folder, signature="predict")
    with pytest.raises(InputError, match="swapped"):
        coldpress.load_model(index, folder)
    data = next(index.parent.glob("*.data-*"))
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(InputError, match=r"data-00000-of-00001 is truncated"):
        coldpress.load_model(folder)
    index.write_bytes(index.read_bytes().replace(b"VARIABLE_VALUE", b"VARIABLE_OTHER"))
    with pytest.raises(InputError, match="weights of another network"):
        coldpress.load_model(folder)
    index.unlink()
    with pytest.raises(InputError, match="holds no weights"):
        coldpress.load_model(folder)


@pytest.mark.parametrize(
    "case", [SAVED, SAMPLES / "tflite" / "small_convnet.tflite", SAMPLES / "keras" / "small_convnet.h5_2"]
)
def test_images_reach_convolutions_as_views(case, monkeypatch):
    model, (x,), _ = zoos.open_case(case)
    seen, convolve = [], windows.convolve
    monkeypatch.setattr(windows, "convolve", lambda image, *others: seen.append(image) or convolve(image, *others))
    model(x)
    assert seen[0].data_ptr() == x.data_ptr()
    assert all(image.is_contiguous(memory_format=coldpress.channels_last) for image in seen)


def test_a_quantised_model_made_for_one_image_takes_a_batch_and_can_skip_its_rounding():
    model, (x,), (expected,) = zoos.open_case(QUANTISED)
    np.testing.assert_allclose(
        model(x.repeat(3, 1, 1, 1)).detach().numpy(), model(x).detach().numpy().repeat(3, 0), atol=1e-5
    )
    smooth = coldpress.load_model(QUANTISED / "model.tflite", dequantize=True)(x).detach().numpy()
    assert 0 < np.abs(smooth - expected).max() < 0.05 * np.abs(expected).max()


def test_flexbuffers():
    writer = pytest.importorskip("flatbuffers.flexbuffers")
    value = {"count": -300, "on": True, "scale": 0.5, "places": [1, 70000], "inner": {"none": None}}
    assert flexible(bytes(writer.Dumps(value))) == value


SMALL = "small_convnet small_tagger unet detector siamese masked_recurrent translator transformer vision_transformer"
WIDER = {
    "keras2": ("keras", f"{SMALL} video", "saved2"),
    "keras3": ("keras", f"{SMALL} video mobilenet_v3", "saved3"),
    "frozen": ("keras", f"{SMALL} video layer_tour mobilenet_v2", "frozen"),
    "lite": ("keras", f"{SMALL} mobilenet_v3", "tflite"),
    "precisions": ("keras", "small_convnet", "float16 weights int8 uint8 int16"),
    "quantised": ("keras", "unet mobilenet_v2", "int8"),
    "old": ("tensorflow", "old_convnet old_recurrent old_detector old_nested_loops", "frozen text saved"),
    "checkpoint": ("tensorflow", "old_convnet", "meta"),
    "control": ("tensorflow", "control", "saved unsigned frozen functions tflite"),
    "operators": ("tensorflow", "arithmetic shapes images", "frozen tflite"),
    "custom": (
        "tflite",
        "lite_mediapipe lite_recurrent lite_sparse lite_flex lite_detections_regular lite_detections_fast",
        "tflite",
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("group", WIDER)
def test_what_tensorflow_saves_matches_it(group, tmp_path):
    script, names, forms = WIDER[group]
    cases = [f"{name}.{form}" for name in names.split() for form in forms.split()]
    zoos.save_and_check("tensorflow", f"save_{script}.py", cases, tmp_path)
