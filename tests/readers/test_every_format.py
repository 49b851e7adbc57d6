"""What holds for the samples of every format: they train, convert, and fail clearly when they are damaged."""

import copy
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
from support.models import assert_same, opened, results, samples

import coldpress
from coldpress._base import trees
from coldpress._capture.program import CaptureError
from coldpress._conversion.converting import convert
from coldpress._formats.errors import InputError
from coldpress._readers import registry

onnxruntime.disable_telemetry_events()
FIRSTS = list({name.partition("/")[0]: name for name in reversed(samples())}.values())
each_sample = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in FIRSTS else pytest.mark.full) for name in samples()]
)
each_format = pytest.mark.parametrize("name", FIRSTS)


def test_every_format_has_a_sample():
    assert {registry.resolve(path, None)[0] for path in samples().values()} == set(registry.formats())


@each_sample
def test_fine_tuning(name):
    model, inputs = opened(name)
    assert not model.training
    if not list(model.parameters()):
        pytest.skip("all its weights are quantised")
    optimizer = coldpress.optim.Adam(model.parameters(), 1e-4)
    goals = [each + coldpress.randn(each.shape) for each in trees.leaves(results(model, inputs))]

    def step():
        coldpress.manual_seed(0)  # the same dropout each time
        optimizer.zero_grad()
        pairs = zip(trees.leaves(model.train()(*inputs)), goals)
        loss = sum((got - goal).square().mean() for got, goal in pairs if got.requires_grad and got.shape == goal.shape)
        loss.backward()
        assert [key for key, weight in model.named_parameters() if weight.grad is None] == []
        optimizer.step()
        return loss.item()

    losses = [step() for _ in range(6)]
    assert losses[-1] < losses[0]


@each_format
def test_a_copy_with_the_saved_state_compiles_to_the_same(name, tmp_path, planned):
    model, inputs = opened(name)
    twin = copy.deepcopy(model)
    for weight in twin.parameters():
        weight.data.zero_()
    coldpress.save(model.state_dict(), tmp_path / "state.pt")
    twin.load_state_dict(coldpress.load(tmp_path / "state.pt"))
    assert_same(results(coldpress.compile(twin), inputs), results(model, inputs))
    assert planned["plans"]


def converted(name, out):
    """The model and its inputs. Their shapes are given only where there are several, or a loop fixes the batch."""
    model, inputs = opened(name)
    shapes = dict(enumerate(tuple(x.shape) for x in inputs)) if len(inputs) > 1 or "ssd" in name else {}
    try:
        convert(samples()[name], None, out, (), shapes)
    except CaptureError as error:
        if "brings data to Python" not in str(error):
            raise
        pytest.skip("it branches on its data")
    return model, inputs


@each_sample
def test_converting_to_onnx(name, tmp_path):
    model, inputs = converted(name, tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    # A file that does not declare an input's type is taken to want floats.
    arrays = [(x.float() if slot.dtype is None else x).numpy() for slot, x in zip(model._graph.inputs, inputs)]
    got = session.run(None, {slot.name: x for slot, x in zip(session.get_inputs(), arrays, strict=True)})
    assert_same(got, results(model, inputs))


@each_sample
def test_converting_to_python(name, tmp_path):
    model, inputs = converted(name, source := tmp_path / "net.py")
    assert_same(runpy.run_path(source)["Model"]()(*inputs), results(model, inputs))
    source.write_text(source.read_text().replace("import coldpress as torch", "import torch"))
    theirs = runpy.run_path(source)["Model"]()
    assert isinstance(theirs, torch.nn.Module)
    assert_same(theirs(*(torch.tensor(x.numpy()) for x in inputs)), results(model, inputs))


def copied_files(name, tmp_path):
    path = shutil.copytree(samples()[name].parent, tmp_path / "copy") / samples()[name].name
    return [each.path for each in registry.resolve(path, None)[1:] if each]


@each_format
def test_truncated_files_pointers_and_swapped_arguments(name, tmp_path):
    files = copied_files(name, tmp_path)
    if len(files) == 2:
        with pytest.raises(InputError, match="swapped"):
            coldpress.load_model(*reversed(files))
    for file in filter(Path.is_file, files):
        whole = file.read_bytes()
        pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
        for data, message in (
            (whole[: len(whole) * 3 // 5], "truncated"),
            (pointer, "Git LFS"),
            (b"", "empty|truncated"),
        ):
            file.write_bytes(data)
            with pytest.raises(InputError, match=message):
                coldpress.load_model(*files)
        file.write_bytes(whole)


def mutate(name, count, tmp_path):
    command = [sys.executable, Path(__file__).parents[1] / "support" / "mutating.py", samples()[name], count, tmp_path]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr[-500:]
    assert done.stdout == ""


@each_format
def test_a_few_mutations_give_only_our_error(name, tmp_path):
    mutate(name, 40, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", samples())
def test_many_mutations_give_only_our_error(name, tmp_path):
    mutate(name, 400, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("via", ["eager", "compile", "onnx"])
def test_published_models(via, shared):
    command = [sys.executable, str(shared("cases/run_models.py")), "--via", via]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
