"""Checkpoints cross to and from PyTorch."""

import argparse
import collections
import dataclasses
import datetime
import enum
import gzip
import io
import os
import pathlib
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

import coldpress as T
from coldpress._base import dtypes

SAMPLE = pathlib.Path(__file__).parents[1] / "samples" / "checkpoint-v1.pt"
both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def saved(module, value, zipped=True, **options):
    buffer = io.BytesIO()
    module.save(value, buffer, _use_new_zipfile_serialization=zipped, **options)
    return io.BytesIO(buffer.getvalue())


def described(value):
    """Equal for equal values, whichever framework they are of."""
    kind = type(value).__name__
    if isinstance(value, (T.Tensor, torch.Tensor)):
        facts = (str(value.dtype).split(".")[1], value.tolist(), value.requires_grad, getattr(value, "note", None))
        return kind, tuple(value.shape), value.numel() and (value.stride(), value.storage_offset()), facts
    if isinstance(value, dict):
        return kind, [(key, described(item)) for key, item in value.items()], getattr(value, "_metadata", None)
    if isinstance(value, (list, tuple)):
        return kind, [described(item) for item in value]
    return repr(value).replace("coldpress.", "torch.")


def tensors(M):
    base = M.arange(12.0).view(3, 4)
    noted, parameter = base[1], M.nn.Parameter(M.ones(2))
    noted.note = parameter.note = "kept"
    state = collections.OrderedDict(weight=M.nn.Parameter(base), frozen=M.nn.Parameter(M.ones(1), False))
    state._metadata = {"": {"version": 2}}
    return {
        "views": [base, base.t(), base[1:, ::2], base[0, 0], base[3:], base[0].expand(2, 4), noted, parameter],
        "state": state,
        "others": (M.zeros(0, 3), M.ones(2, requires_grad=True), base.shape, M.bfloat16, M.device("cuda:1")),
        "plain": [None, True, -(1 << 70), 0.5, 1j, "é", b"\xff", bytearray(b"x"), {1}, collections.Counter("aab")],
    }


def every_dtype(M):
    return {name: M.tensor([0, 1, 100]).to(getattr(M, name)) for name in dtypes.BY_NAME}


@both_formats
@pytest.mark.parametrize(("writer", "reader"), [(torch, T), (T, torch), (T, T)], ids=["from", "to", "own"])
def test_values_and_sharing_survive(writer, reader, zipped):
    loaded = reader.load(saved(writer, tensors(writer), zipped), weights_only=True)
    assert described(loaded) == described(tensors(torch))
    loaded["views"][1][0, 1] = -1
    assert loaded["state"]["weight"][1, 0].item() == loaded["views"][2][0, 0].item() == -1


@pytest.mark.parametrize(("writer", "reader"), [(torch, T), (T, torch), (T, T)], ids=["from", "to", "own"])
def test_every_dtype_survives(writer, reader):
    assert described(reader.load(saved(writer, every_dtype(writer)))) == described(every_dtype(torch))


@both_formats
def test_lazy_conjugates_and_negations_are_carried_out(zipped):
    values = [torch.tensor([1.0, 2.0])._neg_view()]
    if "complex64" in dtypes.BY_NAME:
        values += [number := torch.tensor([1 + 2j, 3j]), number.conj()[1:]]
    assert [x.tolist() for x in T.load(saved(torch, values, zipped))] == [x.tolist() for x in values]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_what_checkpoints_carry_beside_tensors(protocol):
    lists = collections.defaultdict(list, a=[1])
    extras = [
        *(np.float32(0.5), np.int64(3), np.bool_(True), np.arange(6).reshape(2, 3).T, np.array(["a", "bc"])),
        *(
            np.array([1, "a", None], object),
            np.arange(12).reshape(2, 3, 2).swapaxes(0, 1),
            np.zeros((0, 2)),
            np.dtype("f2"),
            np.random.RandomState(0).get_state(),
        ),
        *(argparse.Namespace(lr=0.1, out=pathlib.Path("a/b")), lists, collections.deque([1], 4), frozenset([(1, 2)])),
        *(range(3), slice(1, None), b"", datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), datetime.timedelta(2)),
    ]
    for writer in (torch, T):
        assert described(T.load(saved(writer, extras, pickle_protocol=protocol))) == described(extras)


def rezipped(buffer, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    result = io.BytesIO()
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(result, "w", compression) as target:
        for name in source.namelist():
            target.writestr(f"outer/{name}", change(name.partition("/")[2], source.read(name)))
    return io.BytesIO(result.getvalue())


def test_big_endian_and_recompressed_files():
    def swap(name, data):
        return {"byteorder": b"big", "data/0": np.array([1, 2.5], ">f4").tobytes()}.get(name, data)

    assert T.load(rezipped(saved(torch, torch.zeros(2)), swap, zipfile.ZIP_DEFLATED)).tolist() == [1, 2.5]


def test_tensors_saved_on_a_gpu_load_on_the_cpu():
    def on_gpu():
        return rezipped(saved(torch, torch.ones(2)), lambda _, data: data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"))

    seen = []
    for where in (None, "cpu", T.device("cpu"), {"cuda:1": "cpu"}, lambda storage, name: seen.append(name) or storage):
        assert T.load(on_gpu(), map_location=where).tolist() == [1, 1]
    assert seen == ["cuda:1"]
    for where in ("cuda", {"cuda:1": "cuda:0"}, lambda storage, name: storage.cuda(0)):
        with pytest.raises(RuntimeError, match="is not available"):
            T.load(on_gpu(), where)


def test_paths_streams_and_safetensors(tmp_path):
    state, path = {"a": T.arange(3), "b": T.ones(2, 0), "c": T.tensor(2.0).bfloat16()}, tmp_path / "模型.pth"
    T.save(state, path)
    assert described(torch.load(path, mmap=True)) == described(T.load(str(path), mmap=True)) == described(state)
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        T.save(state, pipe)
    with open(reading, "rb") as pipe:
        assert described(T.load(pipe)) == described(state)
    with gzip.open(path, "wb") as file:
        T.save(state, file, _use_new_zipfile_serialization=False)
        T.save(7, file, _use_new_zipfile_serialization=False)
    with gzip.open(path) as file:
        assert (described(T.load(file)), T.load(file)) == (described(state), 7)
    T.safetensors.save_file(state, path)
    assert described(T.load(path)) == described(state)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    T.save(1, path := tmp_path / "a.pt")
    with pytest.raises(Exception, match="pickle"):
        T.save([T.ones(3), lambda: 0], path)
    assert T.load(path) == 1 and os.listdir(tmp_path) == ["a.pt"]
    with pytest.raises(FileNotFoundError, match=r"missing/a\.pt"):
        T.save(1, tmp_path / "missing" / "a.pt")


@both_formats
def test_memory_stays_near_the_size_of_the_data(zipped, tmp_path):
    big = T.ones(16 << 20)
    tracemalloc.start()
    try:
        T.save(big, tmp_path / "big.pt", _use_new_zipfile_serialization=zipped)
        assert tracemalloc.get_traced_memory()[1] < big.nbytes / 4
        assert T.load(tmp_path / "big.pt")[-1].item() == 1
        assert tracemalloc.get_traced_memory()[1] < big.nbytes * 1.4
    finally:
        tracemalloc.stop()


class Net(T.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.activation = T.nn.Linear(3, 3), T.nn.Linear(3, 3), T.nn.functional.relu
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.activation(self.first(x)))


@pytest.mark.parametrize("wrap", [lambda model: model, T.compile], ids=["plain", "compiled"])
def test_a_whole_module_is_rebuilt_with_its_optimizer(wrap):
    model, x = Net(), T.randn(2, 3)
    optimizer = T.optim.Adam(model.parameters())
    model(x).sum().backward()
    optimizer.step()
    file = saved(T, [wrap(model), optimizer, T.optim.lr_scheduler.StepLR(optimizer, 1)])
    assert b"_layers" not in file.getvalue()
    copy, its_optimizer, schedule = T.load(file)
    assert type(copy) is Net and copy(x).tolist() == model(x).tolist() and copy.second.weight is copy.first.weight
    assert its_optimizer.state[copy.first.bias]["step"] == 1 and schedule.optimizer is its_optimizer
    with pytest.raises(RuntimeError, match=r"Net.*weights_only=False"):
        T.load(saved(T, model), weights_only=True)


def test_a_whole_module_of_pytorchs_layers_becomes_one_of_ours():
    nn = torch.nn
    layers = [nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU6(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()]
    model, x = nn.Sequential(*layers, nn.Linear(12, 2), nn.LayerNorm(2)).eval(), torch.randn(2, 2, 4, 4)
    ours = T.load(saved(torch, model))
    assert type(ours) is T.nn.Sequential
    np.testing.assert_allclose(ours(T.tensor(x.numpy())).tolist(), model(x).tolist(), atol=1e-4)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
def test_every_layer_that_pytorch_pickles_computes_the_same():
    from torch.testing._internal.common_modules import module_db
    from torch.utils._pytree import tree_leaves, tree_map_only

    for info in module_db:
        for case in info.module_inputs_func(info, "cpu", torch.float32, False, False)[:10]:
            layer = info.module_cls(*case.constructor_input.args, **case.constructor_input.kwargs).float().eval()
            inputs = case.forward_input.args, case.forward_input.kwargs
            if any(isinstance(x, torch.nn.utils.rnn.PackedSequence) for x in inputs[0]) or "Lazy" in info.name:
                continue
            args, kwargs = tree_map_only(torch.Tensor, lambda x: T.tensor(x.detach().numpy()), inputs)
            found, expected = T.load(saved(torch, layer))(*args, **kwargs), layer(*inputs[0], **inputs[1])
            for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
                if theirs is not None:
                    np.testing.assert_allclose(ours.tolist(), theirs.tolist(), 1e-3, 1e-3, err_msg=info.name)


class Mode(enum.Enum):
    FAST = 1


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Config:
    mode: Mode
    at: Point


class Custom:
    def __setstate__(self, state):
        self.value = state["value"] + 1


def test_other_objects_need_leave():
    config, custom = Config(Mode.FAST, Point(1, 2)), Custom()
    custom.value = 1
    assert T.load(saved(T, config), weights_only=False) == config
    with pytest.raises(RuntimeError, match=r"Config.*weights_only=False"):
        T.load(saved(T, config))
    with T.serialization.safe_globals([Custom]):
        assert T.load(saved(torch, custom), weights_only=True).value == 2
    with pytest.raises(RuntimeError, match=r"Custom.*add_safe_globals"):
        T.load(saved(T, custom), weights_only=False)


def test_the_first_version_of_the_format_still_loads():
    checkpoint = T.load(SAMPLE)
    assert described(checkpoint["tensors"]) == described(tensors(torch))
    assert checkpoint["model"](T.ones(2)).tolist() == [3.5]
    optimizer = T.optim.Adam(checkpoint["model"].parameters())
    optimizer.load_state_dict(checkpoint["optimizer"])
    assert optimizer.state[checkpoint["model"][0].bias]["step"] == 1
