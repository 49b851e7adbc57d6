"""Keras's files. The samples were made by `savers/save_keras.py`."""

import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from support import zoos
from support.models import SAMPLES

import coldpress
from coldpress._formats.errors import InputError
from coldpress._readers.module import UnsupportedModel

CONVNET, TAGGER = (SAMPLES / "keras" / name for name in ("small_convnet.h5_2", "small_tagger.keras3"))


def edited(folder, change):
    """The convnet, after `change(file, layers)`."""
    with h5py.File(shutil.copy(CONVNET / "model.h5", folder), "r+") as file:
        description = json.loads(file.attrs["model_config"])
        change(file, description["config"]["layers"])
        file.attrs["model_config"] = json.dumps(description)
    return folder / "model.h5"


def unpacked(folder):
    with zipfile.ZipFile(TAGGER / "model.keras") as archive:
        archive.extractall(folder)
    return folder / "config.json", folder / "model.weights.h5"


@pytest.mark.parametrize("case", [CONVNET, TAGGER], ids=lambda case: case.name)
def test_a_sample_matches_keras(case):
    zoos.check_case(case)


def test_names_modes_and_inner_layers():
    model, (x,), _ = zoos.open_case(CONVNET)
    assert model.conv2d.kernel.shape == (3, 3, 3, 4)
    assert [name for name, _ in model.named_buffers()] == [
        f"batch_normalization.moving_{s}" for s in ("mean", "variance")
    ]
    features = coldpress.load_model(CONVNET / "model.h5", outputs=["flatten", "dropout"])
    assert coldpress.equal(*features(x))
    assert not coldpress.equal(*features.train()(x))
    assert not coldpress.equal(features.batch_normalization.moving_mean, model.batch_normalization.moving_mean)


def test_an_unpacked_archive_and_separate_weights(tmp_path):
    description, weights = unpacked(tmp_path)
    whole, (x,), _ = zoos.open_case(TAGGER)
    for arguments in ([tmp_path], [description], [weights], [description, weights], [TAGGER / "model.keras", weights]):
        assert coldpress.equal(coldpress.load_model(*arguments)(x), whole(x))
    with pytest.raises(InputError, match="swapped"):
        coldpress.load_model(weights, description)
    for arguments in ([description, CONVNET / "model.h5"], [CONVNET / "model.h5", weights]):
        with pytest.raises(InputError, match="weights of another network"):
            coldpress.load_model(*arguments)
    description.write_text(description.read_text().replace('"units": 5', '"units": 6'))
    with pytest.raises(InputError, match=r"another network.*lstm/kernel has the shape \(4, 20\)"):
        coldpress.load_model(description)


def test_a_lambdas_code_is_not_run_but_a_function_can_stand_for_it(tmp_path):
    code = {"class_name": "Lambda", "config": {"name": "double", "function": ["4wEAAAA=", None, None]}}
    path = edited(tmp_path, lambda _, layers: layers.append(code))
    with pytest.raises(UnsupportedModel, match=r"Lambda \(its code is never run"):
        coldpress.load_model(path)
    plain, (x,), _ = zoos.open_case(CONVNET)
    assert coldpress.equal(coldpress.load_model(path, custom_objects={"double": lambda y: y * 2})(x), plain(x) * 2)


def test_all_that_is_missing_is_listed(tmp_path):
    def change(_, layers):
        layers[1]["config"]["activation"], layers[2]["config"]["renorm"], layers[-1]["class_name"] = "odd", True, "Mine"

    with pytest.raises(UnsupportedModel, match=r"BatchNormalization \(renorm\), Conv2D \(activation=odd\), Mine"):
        coldpress.load_model(edited(tmp_path, change))


def test_an_operation_as_keras_2_3_kept_it(tmp_path):
    attributes = {"T": {"type": "DT_FLOAT"}, "keep_dims": {"b": True}}
    config = {"name": "mean", "node_def": {"op": "Mean", "attr": attributes}, "constants": {"1": [1]}}
    path = edited(tmp_path, lambda _, layers: layers.append({"class_name": "TensorFlowOpLayer", "config": config}))
    _, (x,), (expected,) = zoos.open_case(CONVNET)
    np.testing.assert_allclose(coldpress.load_model(path)(x).detach(), expected.mean(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("way", ["link", "storage", "size"])
def test_a_weight_cannot_lie_elsewhere_or_be_larger_than_the_file(way, tmp_path):
    def change(file, _):
        group = file["model_weights/dense/dense"]
        del group["bias:0"]
        if way == "link":
            group["bias:0"] = h5py.ExternalLink(str(CONVNET / "model.h5"), "model_weights/dense/dense/bias:0")
        elif way == "storage":
            group.create_dataset("bias:0", (5,), "f4", external=[(str(CONVNET / "io.npz"), 0, 20)])
        else:
            group.create_dataset("bias:0", (1 << 36,), "f4", chunks=(1024,))

    with pytest.raises(InputError, match="more than the file can hold" if way == "size" else "not followed"):
        coldpress.load_model(edited(tmp_path, change))


def test_a_damaged_heap_of_strings_does_not_hang(tmp_path):
    data = bytearray((CONVNET / "model.h5").read_bytes())
    first_entry = data.index(b"GCOL") + 16
    data[first_entry : first_entry + 16] = bytes(16)
    (tmp_path / "model.h5").write_bytes(data)
    with pytest.raises(InputError, match="impossible length"):
        coldpress.load_model(tmp_path / "model.h5")


def test_a_zip_bomb(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", bytes(80 << 20))
    with pytest.raises(InputError, match="would expand to 83,886,080"):
        coldpress.load_model(tmp_path / "bomb.keras")


OWN = "unet detector siamese masked_recurrent translator transformer vision_transformer video layer_tour"
WIDER = [
    *((OWN, form) for form in ("keras2", "keras3", "h5_2", "h5_3")),
    ("vgg16 resnet50 resnet50v2 inception_v3 inception_resnet_v2 xception densenet121", "keras3"),
    ("mobilenet mobilenet_v2 mobilenet_v3 nasnet efficientnet efficientnet_v2 convnext", "keras3"),
    ("mobilenet_v3 efficientnet convnext regnet cudnn", "h5_2"),
]


@pytest.mark.full
@pytest.mark.parametrize(("names", "form"), WIDER, ids=[f"{names.split()[0]}-{form}" for names, form in WIDER])
def test_what_keras_saves_matches_it(names, form, tmp_path):
    zoos.save_and_check("tensorflow", "save_keras.py", [f"{name}.{form}" for name in names.split()], tmp_path)
