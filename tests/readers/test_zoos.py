"""Caffe, Caffe2, MXNet and PaddlePaddle files against the frameworks that wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import zoos

import coldpress
from coldpress._formats.errors import InputError
from coldpress._readers.module import UnsupportedModel

SAMPLES = Path(__file__).parents[1] / "samples" / "models"
FORMATS = ("caffe", "caffe2", "mxnet", "paddle")
CASES = sorted(f"{name}/{case.parent.name}" for name in FORMATS for case in (SAMPLES / name).glob("*/case.json"))
# For each form of file, a small convnet with batch norm or dropout, and another network.
PAIRS = {
    "caffe/se-resnet": "caffe/alexnet-old-syntax", "caffe2/alexnet": "caffe2/recurrent-network",
    "mxnet/lenet": "mxnet/ssd", "paddle/lenet": "paddle/ssd", "paddle/lenet-pdmodel": "paddle/looping-pdmodel",
}  # fmt: skip


def files(folder):
    """The model's file and the weights'."""
    names = json.loads((folder / "case.json").read_text())["load"]
    return [folder / name for name in [*names, "model.pdiparams"][:2]]


def edited(case, folder, old, new):
    shutil.copytree(SAMPLES / case, folder, dirs_exist_ok=True)
    model = files(folder)[0]
    assert old in model.read_bytes()
    model.write_bytes(model.read_bytes().replace(old, new))
    return model


def fine_tune(model, inputs):
    """The losses of a few steps toward a fixed target, after each of which every parameter has a gradient."""
    optimizer, losses = coldpress.optim.Adam(model.train().parameters(), 1e-3), []
    for _ in range(12):
        coldpress.manual_seed(0)
        optimizer.zero_grad()
        loss = sum((y - y.new_ones(y.shape[-1]).cumsum(0).cos()).square().mean() for y in zoos.as_tuple(model(*inputs)))
        loss.backward()
        assert [name for name, weight in model.named_parameters() if weight.grad is None] == []
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("case", CASES)
def test_a_sample_matches_its_framework(case):
    zoos.check_case(SAMPLES / case)


@pytest.mark.parametrize("case", PAIRS)
def test_a_model_fine_tunes_and_follows_its_mode(case):
    model, inputs, (expected,) = zoos.open_case(SAMPLES / case)
    np.testing.assert_allclose(model(inputs[0][:1]).detach().numpy(), expected[:1], atol=1e-4)
    before = {name: value.clone() for name, value in model.named_buffers()}
    assert not coldpress.allclose(model(*inputs), model.train()(*inputs))
    assert any(not coldpress.equal(before[name], value) for name, value in model.named_buffers())
    losses = fine_tune(model, inputs)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("case", PAIRS)
def test_companions_are_found_and_formats_are_told_by_content(case, tmp_path):
    model, weights = files(SAMPLES / case)
    renamed = [shutil.copy(path, tmp_path / name) for path, name in ((model, "first"), (weights, "second"))]
    expected = coldpress.load_model(model, weights).state_dict()
    for arguments in ([model], [weights], [model.parent], renamed):
        found = coldpress.load_model(*arguments).state_dict()
        assert list(found) == list(expected) and all(map(coldpress.equal, found.values(), expected.values()))


@pytest.mark.parametrize("case", PAIRS)
def test_wrong_files_get_their_messages(case, tmp_path):
    model, weights = files(SAMPLES / case)
    with pytest.raises(InputError, match="swapped"):
        coldpress.load_model(weights, model)
    with pytest.raises(InputError, match="weights of another network"):
        coldpress.load_model(model, files(SAMPLES / PAIRS[case])[1])
    with pytest.raises(InputError, match="holds no weights"):
        coldpress.load_model(shutil.copy(model, tmp_path / "alone"))
    for share in (0.1, 0.5, 0.7):
        for whole in (model, weights):
            (tmp_path / "cut").write_bytes(whole.read_bytes()[: int(whole.stat().st_size * share)])
            with pytest.raises(InputError, match="truncated"):
                coldpress.load_model(*[tmp_path / "cut" if path is whole else path for path in (model, weights)])


@pytest.mark.parametrize(
    ("case", "changes", "missing"),
    [
        ("caffe/se-resnet", {b'"PReLU"': b'"Odd"', b"global_pooling: true": b"odder: 1"}, {"Odd", "Pooling (odder)"}),
        ("caffe2/alexnet", {b"LRN": b"Odd", b"ratio": b"odder"}, {"Odd", "Dropout (odder)"}),
        ("mxnet/lenet", {b'"Dropout"': b'"Odd"', b'"avg"': b'"odder"'}, {"Odd", "Pooling (pool_type=odder)"}),
        ("paddle/lenet", {b"1.hardswish": b"1.odd", b"ceil_mode": b"odder"}, {"odd", "pool2d (odder)"}),
        ("paddle/lenet-pdmodel", {b"hard_swish": b"odd_swish_", b"exclusive": b"oddlusive"},
         {"odd_swish_", "pool2d (oddlusive)"}),
    ],
)  # fmt: skip
def test_all_that_is_missing_is_listed_at_once(case, changes, missing, tmp_path):
    (old, new), last = changes.items()
    model = edited(case, tmp_path, old, new)
    model.write_bytes(model.read_bytes().replace(*last))
    with pytest.raises(UnsupportedModel) as raised:
        coldpress.load_model(model)
    assert set(raised.value.missing) == missing


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("caffe/se-resnet", ["convolution0", "batchnorm1"]), ("caffe2/alexnet", ["conv1", "bn"]),
        ("mxnet/lenet", ["second", "second_bn_output"]), ("paddle/lenet-pdmodel", ["conv2d_0.tmp_0", "conv2d_0.tmp_1"]),
    ],
)  # fmt: skip
def test_outputs_picks_inner_layers(case, names):
    whole, inputs, _ = zoos.open_case(SAMPLES / case)
    part = coldpress.load_model(SAMPLES / case, outputs=names)
    first, second = part(*inputs)
    assert first.ndim == second.ndim == 4 and not coldpress.equal(first, second)
    assert len(list(part.parameters())) < len(list(whole.parameters()))


def test_mxnet_reads_the_oldest_arrays_and_takes_the_last_epoch(tmp_path):
    def numbers(size, *values):
        return b"".join(value.to_bytes(size, "little") for value in values)

    nodes = [{"op": "null", "name": name, "inputs": []} for name in ("data", "fc_weight")]
    nodes.append({"op": "FullyConnected", "name": "fc", "param": {"num_hidden": "1L"}, "inputs": [[0, 0], [1, 0]]})
    (tmp_path / "old-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[2, 0]]}))
    for epoch in (2, 10):
        array = numbers(4, 2, 1, 2, 1, 0, 0) + np.float32([epoch, 1]).tobytes()
        content = numbers(8, 0x112, 0, 1) + array + numbers(8, 1, 13) + b"arg:fc_weight"
        (tmp_path / f"old-{epoch:04}.params").write_bytes(content)
    assert coldpress.load_model(tmp_path / "old-symbol.json")(coldpress.ones(1, 2)).item() == 11


@pytest.mark.full
@pytest.mark.parametrize(
    ("environment", "least"), [("caffe", 5), ("caffe2", 5), ("mxnet", 10), ("paddle", 10), ("paddle2", 10)]
)
def test_what_a_framework_saves_matches_it(environment, least, tmp_path):
    zoos.run_script(environment, zoos.SAVERS / f"save_{environment.replace('paddle2', 'paddle')}.py", tmp_path)
    folders = sorted(tmp_path.iterdir())
    assert sum(not folder.name.startswith("op-") for folder in folders) >= least
    zoos.check_cases(folders)


@pytest.mark.full
@pytest.mark.parametrize(
    "case", ["caffe/mtcnn-onet", "caffe2/style-network", "mxnet/gluon-recurrent", "paddle/lstm-transformer-json"]
)
def test_a_shared_model_fine_tunes(case, shared):
    losses = fine_tune(*zoos.open_case(shared(f"models/{case}"))[:2])
    assert losses[-1] < losses[0]
