import copy
import io
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support.commands import command, files_at_most

import coldpress as cp
from coldpress import FeatureExtractor, nn

SAMPLES = Path(__file__).parents[1] / "samples"


def network():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(16, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 2))


def features(*arguments):
    return command("features", *arguments)


@pytest.fixture
def photos(tmp_path):
    chance = np.random.default_rng(0)
    for name in ("cat/a.png", "cat/b.png", "狗/c.png"):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(chance.integers(0, 256, (8, 8, 3), np.uint8)).save(tmp_path / "photos" / name)
    return tmp_path / "photos"


def pixels_of(folder):
    return (
        cp.tensor(np.stack([Image.open(file) for file in sorted(folder.glob("*/*.png"))])).permute(0, 3, 1, 2).float()
    )


@pytest.fixture
def exported(tmp_path):
    net = network().eval()
    cp.onnx.export(net, (cp.randn(2, 3, 8, 8),), tmp_path / "net.onnx", dynamic_shapes=({0: "batch"},))
    return net, tmp_path / "net.onnx"


def test_a_layer_is_kept_from_a_relu_in_place_and_what_follows_is_skipped():
    net, x, later = network(), cp.randn(5, 3, 8, 8), []
    net[3].register_forward_hook(lambda *_: later.append(1))
    found = FeatureExtractor(net, ["1", "2"])(x)
    assert not later and net.training and net[1].training and not net[1]._forward_hooks
    cp.testing.assert_close(found["1"], net.eval()[:2](x))
    cp.testing.assert_close(found["2"], found["1"].relu())
    assert found["1"].min() < 0


def test_the_default_is_what_enters_the_classifier_and_it_can_learn():
    net, x = network(), cp.randn(5, 3, 8, 8)
    extractor = FeatureExtractor(net)
    for twin in (extractor, cp.compile(extractor), copy.deepcopy(extractor), pickle.loads(pickle.dumps(extractor))):
        cp.testing.assert_close(twin(x), copy.deepcopy(net).eval()[:-1](x))
    extractor(x).sum().backward()
    assert net[0].weight.grad is not None and net[-1].weight.grad is None


@pytest.mark.parametrize(
    ("pool", "shape"), [(None, (5, 4, 6, 6)), ("mean", (5, 4)), ("max", (5, 4)), ("flat", (5, 144))]
)
def test_pools(pool, shape):
    net, x = network(), cp.randn(5, 3, 8, 8)
    whole = net[0](x)
    expected = {None: whole, "mean": whole.mean((2, 3)), "max": whole.amax((2, 3)), "flat": whole.flatten(1)}[pool]
    assert expected.shape == shape
    cp.testing.assert_close(FeatureExtractor(net, "0", pool=pool)(x), expected)


def test_a_layer_that_runs_twice_or_never():
    relu = nn.ReLU()
    net, x = nn.Sequential(relu, nn.Linear(3, 3), relu), cp.randn(4, 3)
    cp.testing.assert_close(FeatureExtractor(net, "0")(x), x.relu())
    cp.testing.assert_close(FeatureExtractor(net, "0_1")(x), net(x))
    with pytest.raises(ValueError, match="'0_2' did not run"):
        FeatureExtractor(net, "0_2")(x)
    with pytest.raises(ValueError, match=r"no layer 'fc'. The choices are 0, 1, 2"):
        FeatureExtractor(net, "fc")


def test_it_can_be_exported():
    extractor, x, file = FeatureExtractor(network(), "2", pool="mean"), cp.randn(3, 3, 8, 8), io.BytesIO()
    cp.onnx.export(extractor, (x[:2],), file, input_names=["x"], dynamic_shapes=({0: "batch"},))
    (found,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(found, extractor(x).detach().numpy(), atol=1e-5)


def test_a_file_and_its_opened_module_agree_with_the_original(exported):
    (net, path), x = exported, cp.randn(5, 3, 8, 8)
    for model in (path, cp.load_model(path)):
        cp.testing.assert_close(FeatureExtractor(model)(x), net[:-1](x))
        cp.testing.assert_close(FeatureExtractor(model, "2/Relu")(x), net[:3](x))
    assert len(list(FeatureExtractor(path, "2/Relu").parameters())) < len(list(net.parameters()))


def test_the_command_names_a_corrupt_picture_and_keeps_the_rest_in_step(exported, photos, tmp_path):
    (net, path), out, expected = exported, tmp_path / "out.npz", pixels_of(photos)
    (photos / "cat" / "aa.jpg").write_bytes(b"not a picture")
    result = features(path, photos, "-o", out, "--mean", "0.5", "--std", "0.25,0.5,1")
    assert result.exit_code == 0 and "aa.jpg" in result.stderr and "Skipped 1 in all" in result.stderr
    saved, sample = np.load(out, allow_pickle=False), np.load(SAMPLES / "features-v1.npz")
    assert {key: saved[key].dtype.kind for key in saved} == {key: sample[key].dtype.kind for key in sample}
    expected = net[:-1]((expected / 255 - 0.5) / cp.tensor([0.25, 0.5, 1]).view(3, 1, 1))
    np.testing.assert_allclose(saved["features"], expected.detach().numpy(), atol=1e-5)
    assert [Path(file).name for file in saved["files"]] == ["a.png", "b.png", "c.png"]
    assert saved["classes"][saved["labels"]].tolist() == ["cat", "cat", "狗"] and len(saved["skipped"]) == 1
    assert "exists already" in features(path, photos, "-o", out).stderr
    before = out.read_bytes()
    with files_at_most(len(before) // 2):
        refusal = features(path, photos, "-o", out, "--overwrite")
    assert f"Error: {out}: File too large" in refusal.stderr and out.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layer", "2/Rel"], "The nearest are 2/Relu"),
        (["--mean", "1,2"], "mean needs one number"),
        (["--std", "0"], "above 0"),
        (["--crop", "nan"], "crop must be"),
        (["--size", "1"], "does not take pictures of 1x1"),
    ],
)
def test_bad_settings_get_a_message_and_no_file(exported, photos, tmp_path, options, message):
    result = features(exported[1], photos, "-o", tmp_path / "out.npz", *options)
    assert result.exit_code == 1 and message in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.onnx", "photos"]


def test_a_caffe_layer_comes_before_its_relu_and_takes_bgr(shared, photos):
    folder = shared("models/caffe/mtcnn-pnet")
    found = FeatureExtractor(folder, "conv1", size=8, mean=[10, 20, 30]).extract(photos)
    weight, bias = list(cp.load_model(folder).parameters())[:2]
    expected = nn.functional.conv2d(pixels_of(photos).flip(1) - cp.tensor([10, 20, 30]).view(3, 1, 1), weight, bias)
    cp.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


def test_a_model_whose_channels_are_last_is_pooled_over_its_positions(shared, photos):
    extractor = FeatureExtractor(shared("models/keras/resnet8"), "activation", pool="mean")
    assert extractor.extract(photos).shape == (3, 16)


def test_a_run_brings_its_preprocessing(photos):
    run = SAMPLES / "run-v1"
    model = cp.load_model(run)
    logits = FeatureExtractor(run, [name for name, _ in model.named_modules()][-1]).extract(photos)
    expected = [record["probability"] for record in model.run.predict(photos)]
    np.testing.assert_allclose(logits.softmax(1).amax(1).numpy(), expected, atol=1e-5)
