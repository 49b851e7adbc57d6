"""Sharded checkpoints as one process sees them. `programs/training.py` has what needs several."""

import json
import os
import shutil
from pathlib import Path

import pytest

import coldpress
import coldpress.distributed.checkpoint as dcp
from coldpress import nn
from coldpress.utils.data import DistributedBatchSampler

SAMPLE = Path(__file__).parents[1] / "samples" / "sharded-checkpoint-1"  # written by three ranks


def blank():
    model = nn.Linear(2, 4)
    return {"model": model, "optimizer": coldpress.optim.SGD(model.parameters(), 1), "step": 0}


def test_the_first_version_still_opens():
    dcp.load(state := blank(), checkpoint_id=SAMPLE)
    model, optimizer = state["model"], state["optimizer"]
    assert state["step"] == 7 and model.weight.flatten().tolist() == [x - 0.5 for x in range(8)]
    assert optimizer.param_groups[0]["momentum"] == 0.9
    assert optimizer.state[model.weight]["momentum_buffer"].tolist() == [[1, 1]] * 4
    dcp.load(everything := {}, checkpoint_id=SAMPLE)
    assert everything["model"]["bias"].tolist() == [-0.5] * 4


def test_all_kinds_of_state_come_back(tmp_path):
    def made():
        model = nn.Linear(2, 2)
        optimizer = coldpress.optim.Adam(model.parameters())
        return {"model": model, "optimizer": optimizer, "schedule": coldpress.optim.lr_scheduler.StepLR(optimizer, 1)}

    tensors = [coldpress.tensor(True), coldpress.ones(0, 3), coldpress.randn(2, 3).t().bfloat16()]
    plain = {"a.b": (1, None), "a": {"b": 2.5, 3: "图\n"}, "history": [1, 2, 3], "raw": b"\0"}
    saved = made() | {"tensors": tensors, "plain": plain}
    saved["model"](coldpress.ones(2)).sum().backward()
    saved["optimizer"].step()
    saved["schedule"].step()
    dcp.save(saved, checkpoint_id=tmp_path / "new" / "folder")
    state = made() | {
        "tensors": [coldpress.zeros_like(x) for x in tensors],
        "plain": {"a.b": 0, "history": [], "a": {}, "raw": 0},
    }
    dcp.load(state, checkpoint_id=tmp_path / "new" / "folder")
    assert state["plain"] == plain and all(map(coldpress.equal, state["tensors"], tensors))
    assert state["schedule"].state_dict() == saved["schedule"].state_dict()
    for name in ("model", "optimizer"):
        coldpress.testing.assert_close(state[name].state_dict(), saved[name].state_dict(), rtol=0, atol=0)


def test_a_save_that_is_cut_short_leaves_the_last_whole(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").touch()
    assert not dcp.exists(tmp_path)
    dcp.save({"x": coldpress.ones(1)}, checkpoint_id=tmp_path)
    replace = os.replace

    def full_disk(source, target):
        if Path(target).name == "index.json":
            raise OSError(28, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(dcp.CheckpointException, match="No space left"):
        patch.setattr(os, "replace", full_disk)
        dcp.save({"x": coldpress.zeros(1)}, checkpoint_id=tmp_path)
    dcp.load(state := {}, checkpoint_id=tmp_path)
    assert state["x"].item() == 1
    dcp.save({"x": coldpress.zeros(1)}, checkpoint_id=tmp_path)
    assert len(list(tmp_path.iterdir())) == 3 and (tmp_path / "notes.txt").exists()
    with pytest.raises(dcp.CheckpointException, match="one is there already"):
        dcp.save({}, storage_writer=dcp.FileSystemWriter(tmp_path, overwrite=False))


def edited(change):
    def damage(folder):
        change(index := json.loads((folder / "index.json").read_text()))
        (folder / "index.json").write_text(json.dumps(index))

    return damage


def part(change):
    def damage(folder):
        (path,) = folder.glob("part-*-1.safetensors")
        path.write_bytes(change(path.read_bytes())) if change else path.unlink()

    return damage


WEIGHT = '["model", "weight"]'


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "it has no index.json"),
        (lambda folder: (folder / "index.json").write_text("[" * 100_000), "index.json is damaged"),
        (edited(lambda index: index.update(version=2)), "needs a newer Coldpress"),
        (edited(lambda index: index["entries"][WEIGHT][1][0].__setitem__(0, "../x")), "index.json is damaged"),
        (edited(lambda index: index["entries"][WEIGHT][1].pop(1)), "row 2 of .* is missing"),
        (edited(lambda index: index["entries"].pop(WEIGHT)), r"model.weight, of shape \(4, 2\), is not in it"),
        (edited(lambda index: index["entries"].pop('["step"]')), "step is not in it"),
        (edited(lambda index: index["entries"][WEIGHT].__setitem__(0, [2, 4])), r"was saved with shape \(2, 4\)"),
        (part(None), "No such file"),
        (part(lambda data: data[:-1]), "1.safetensors is damaged"),
        (part(lambda data: data[:-1] + b"\x01"), "the checksum of .* is wrong"),
    ],
)
def test_damage_is_named_and_changes_nothing(tmp_path, damage, message):
    damage(folder := shutil.copytree(SAMPLE, tmp_path / "copy"))
    before = (state := blank())["model"].weight.clone()
    with pytest.raises(dcp.CheckpointException, match=message):
        dcp.load(state, checkpoint_id=folder)
    assert coldpress.equal(state["model"].weight, before) and not state["optimizer"].state and state["step"] == 0


@pytest.mark.parametrize(("size", "lengths"), [(24, [8, 8, 8]), (21, [8, 8, 5]), (18, [8, 10]), (3, [3])])
def test_the_batch_sampler_gives_each_sample_once(size, lengths):
    def batches(start, **options):
        samplers = [DistributedBatchSampler(range(size), 8, 3, rank, **options) for rank in range(3)]
        for sampler in samplers:
            sampler.set_epoch(2, start)
            assert all(sampler) and len(sampler) == len(list(sampler))
        return [sorted(number for share in shares for number in share) for shares in zip(*samplers, strict=True)]

    whole = batches(0)
    assert list(map(len, whole)) == lengths and sorted(x for batch in whole for x in batch) == list(range(size))
    assert batches(1) == whole[1:] and list(map(len, batches(0, drop_last=True))) == [8] * (size // 8)
    with pytest.raises(ValueError, match="each of 9 ranks needs a sample"):
        DistributedBatchSampler(range(size), 8, 9, 0)
