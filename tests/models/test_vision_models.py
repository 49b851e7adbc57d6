import json
import pickle

import numpy as np
import pytest
import torch

import coldpress as cp
from coldpress import models
from coldpress._formats.errors import InputError
from coldpress.safetensors import save_file


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.fixture(scope="module")
def small():
    return models.mobilenet_v3_small(num_classes=7).eval()


# The counts are torchvision's.
@pytest.mark.parametrize(
    ("name", "weights", "key"),
    [
        ("resnet18", 11_689_512, "layer2.0.downsample.1.running_var"),
        ("mobilenet_v2", 3_504_872, "features.2.conv.3.bias"),
        ("mobilenet_v3_large", 5_483_032, "features.4.block.2.fc1.bias"),
        pytest.param("alexnet", 61_100_840, "features.10.bias", marks=pytest.mark.full),
        pytest.param("vgg11_bn", 132_868_840, "features.26.running_mean", marks=pytest.mark.full),
        pytest.param("inception_v3", 27_161_264, "Mixed_7c.branch3x3dbl_3b.bn.bias", marks=pytest.mark.full),
        pytest.param("resnext50_32x4d", 25_028_904, "layer4.2.conv3.weight", marks=pytest.mark.full),
    ],
)
def test_an_architecture_has_torchvisions_weights_and_is_told_from_them(name, weights, key):
    model = models.get_model(name).eval()
    assert count(model) == weights and key in model.state_dict()
    assert models._vision._recognised(model.state_dict(), "").__name__ == name
    with cp.no_grad():
        assert model(cp.zeros(1, 3, 75, 75)).shape == (1, 1000)


def test_torchvisions_paths():
    from coldpress.vision.models.resnet import BasicBlock, ResNet

    assert cp.vision.models.resnet18 is models.resnet18 is pickle.loads(pickle.dumps(models.resnet18))
    assert ResNet(BasicBlock, [1, 1, 1, 1], 3).fc.out_features == 3
    assert models.get_weight("ResNet50_Weights.DEFAULT") is models.ResNet50_Weights.IMAGENET1K_V2
    assert models.ResNet18_Weights.DEFAULT.transforms()(cp.zeros(3, 30, 40, dtype=cp.uint8)).shape == (3, 224, 224)


def test_published_weights_come_from_pytorchs_cache(small, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    cp.save(small.state_dict(), tmp_path / "hub" / "checkpoints" / "mobilenet_v3_small-047dcff4.pth")
    for how in ({"weights": "DEFAULT"}, {"pretrained": True}, {"weights": models.MobileNet_V3_Small_Weights.DEFAULT}):
        cp.testing.assert_close(models.mobilenet_v3_small(**how).state_dict(), small.state_dict())


def test_a_training_scripts_checkpoint_and_shards_load(small, tmp_path):
    state = small.state_dict()
    wrapped = {f"module.{key}": torch.tensor(value.numpy()) for key, value in state.items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, tmp_path / "last.pth")
    places = {key: f"part{number % 2}.safetensors" for number, key in enumerate(state)}
    for shard in set(places.values()):
        save_file({key: state[key] for key in state if places[key] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for source in (tmp_path / "last.pth", tmp_path):
        cp.testing.assert_close(models.from_pretrained(source).state_dict(), state)
    renewed = models.from_pretrained(tmp_path, num_classes=2)
    assert renewed.classifier[3].out_features == 2 and renewed.pretrained_config["size"] == 224
    cp.testing.assert_close(renewed.features.state_dict(), small.features.state_dict())
    with pytest.raises(InputError, match=r"does not fit ResNet: it lacks conv1\.weight"):
        models.resnet18(weights=tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no weights"),
        ({"config.json": "{"}, "config.json of .* cannot be read"),
        ({"config.json": '{"model_type": "vit"}'}, "of type 'vit'"),
        ({"config.json": '{"architecture": "resnet50d"}'}, "is a resnet50d"),
        ({"model.safetensors": "version https://git-lfs"}, "cannot be read"),
        ({"model.safetensors.index.json": '{"weight_map": {"a": "../b"}}'}, "is damaged"),
    ],
)
def test_a_bad_folder_gets_a_plain_message(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        models.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="no file or folder"):
        models.from_pretrained(str(tmp_path / "missing"))


def resnet50_in_pytorch(state, x):
    F = torch.nn.functional

    def unit(x, convolution, norm, stride=1):
        weight = state[f"{convolution}.weight"]
        statistics = (state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[2] // 2), *statistics)

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, depth in enumerate((3, 4, 6, 3), 1):
        for block in range(depth):
            at, stride = f"layer{stage}.{block}.", 2 if stage > 1 and not block else 1
            y = unit(unit(x, at + "conv1", at + "bn1").relu(), at + "conv2", at + "bn2", stride).relu()
            x = x if block else unit(x, at + "downsample.0", at + "downsample.1", stride)
            x = (x + unit(y, at + "conv3", at + "bn3")).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@pytest.mark.full
@pytest.mark.parametrize("name", ["timm/resnet50.a1_in1k", "microsoft/resnet-50"])
def test_pretrained_resnet50_matches_pytorch(name):
    try:
        model = models.from_pretrained(name)
    except InputError as error:
        pytest.skip(str(error))
    x = cp.randn(2, 3, 224, 224).numpy()
    with torch.no_grad(), cp.no_grad():
        if name.startswith("timm"):
            state = {key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()}
            expected = resnet50_in_pytorch(state, torch.tensor(x))
        else:
            oracle = pytest.importorskip("transformers").ResNetForImageClassification.from_pretrained(name)
            expected = oracle(torch.tensor(x)).logits
        np.testing.assert_allclose(model(cp.tensor(x)).numpy(), expected.numpy(), atol=1e-3, rtol=0)
