"""Programs from `torch.export`. The samples were made by `savers/save_pt2.py`."""

import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from support import zoos
from support.models import SAMPLES

import coldpress
from coldpress._formats.errors import InputError
from coldpress._readers.module import UnsupportedModel
from coldpress._readers.pt2.operators import OPERATORS

WHOLE, CORE = (SAMPLES / "pt2" / f"small_convnet.{form}" for form in ("whole", "core"))
PROGRAM, LISTING = "model/models/model.json", "model/data/weights/model_weights_config.json"


def members():
    with zipfile.ZipFile(WHOLE / "model.pt2") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(folder, files):
    with zipfile.ZipFile(folder / "model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return folder / "model.zip"


@pytest.mark.parametrize("case", [WHOLE, CORE], ids=lambda case: case.name)
def test_a_sample_matches_pytorch_and_follows_the_mode(case):
    zoos.check_case(case)
    model, (x,), _ = zoos.open_case(case)
    assert list(model.state_dict())[:3] == ["0.0.weight", "0.1.weight", "0.1.bias"]
    before = model.get_buffer("0.1.running_mean").clone()
    assert not coldpress.allclose(model(x), model.train()(x))
    assert not coldpress.equal(before, model.get_buffer("0.1.running_mean"))
    assert coldpress.load_model(case / "model.pt2", outputs="0")(x[:2]).shape == (2, 4, 6, 6)
    with pytest.raises(InputError, match=r"exported for \(any, 3, 6, 6\), not \(3, 3, 5, 6\)"):
        model(x[:, :, 1:])


def test_every_operator_in_the_table_is_atens():
    names = [name.removeprefix("aten.") for name in OPERATORS.entries if name.startswith("aten.")]
    assert [name for name in names if not hasattr(torch.ops.aten, name)] == []


def test_only_listed_operators_are_called(tmp_path):
    files = members()
    files[PROGRAM] = (
        files[PROGRAM].replace(b"aten.conv2d", b"aten.save").replace(b"torch.ops.aten.linear", b"os.system")
    )
    with pytest.raises(UnsupportedModel, match=r"aten\.save, os\.system"):
        coldpress.load_model(packed(tmp_path, files))


def test_weights_that_are_short_or_another_networks(tmp_path):
    files = members()
    with pytest.raises(InputError, match=r"needs 432 bytes, but it has 8"):
        coldpress.load_model(packed(tmp_path, files | {"model/data/weights/weight_0": bytes(8)}))
    with pytest.raises(InputError, match=r"not those of the network.*0\.0\.weight is missing"):
        coldpress.load_model(packed(tmp_path, files | {LISTING: files[LISTING].replace(b"0.0.weight", b"other")}))
    with pytest.raises(InputError, match="would expand"):
        coldpress.load_model(packed(tmp_path, files | {"model/data/weights/weight_0": bytes(80 << 20)}))


def test_the_earlier_archives_pickles_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model, (x,), (expected,) = zoos.open_case(WHOLE)
    files = {
        "serialized_exported_program.json": members()[PROGRAM],
        "serialized_state_dict.pt": pickle.dumps(Payload(), 2),
    }
    with pytest.raises(InputError, match="cannot be read"):
        coldpress.load_model(packed(tmp_path, files))
    assert not (tmp_path / "ran").exists()
    names = json.loads(members()[LISTING])["config"]
    coldpress.save({name: model.state_dict().get(name, coldpress.tensor(0)) for name in names}, state := io.BytesIO())
    earlier = coldpress.load_model(packed(tmp_path, files | {"serialized_state_dict.pt": state.getvalue()}))
    np.testing.assert_allclose(earlier(x).detach(), expected, atol=1e-5)


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.calls = torch.nn.BatchNorm1d(4), torch.nn.Buffer(torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        y = self.norm(x.view(x.shape[0], -1)).clone()
        y[:, :2] *= self.calls
        return y


@pytest.mark.full
@pytest.mark.parametrize("decomposed", [False, True])
def test_writes_are_kept_and_a_fixed_batch_is_freed(decomposed, tmp_path):
    theirs = Stateful()
    program = torch.export.export(theirs, (torch.randn(3, 2, 2),))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "model.pt2")
    ours = coldpress.load_model(tmp_path / "model.pt2")
    for training in (True, True, False):
        x = torch.randn(5, 2, 2)
        got = ours.train(training)(coldpress.tensor(x.numpy()))
        np.testing.assert_allclose(got.detach(), theirs.train(training)(x).detach(), atol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "resnet", "mobilenet", "inception", "convnext", "unet", "detector", "recurrent", "translator",
        "vision_transformer", "llama", "branching", "operators",
    ],
)  # fmt: skip
def test_what_pytorch_saves_matches_it(name, tmp_path):
    zoos.save_and_check("torch", "save_pt2.py", [f"{name}.whole", f"{name}.core"], tmp_path)
