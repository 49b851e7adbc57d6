"""Damaged and hostile files get a quick, clear error, and nothing in them runs."""

import io
import json
import os
import pickle
import random
import sys
import warnings
import zipfile

import numpy as np
import pytest
import torch

import coldpress as T


def archive(pickled, compression=zipfile.ZIP_STORED, **records):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as file:
        file.writestr("a/data.pkl", b"\x80\x02" + pickled + b".")
        for key, data in {"k": bytes(16), **records}.items():
            file.writestr(f"a/data/{key}", data)
    return buffer.getvalue()


def storage(count=4, key="k"):
    return f"(Vstorage\nctorch\nFloatStorage\nV{key}\nVcpu\nI{count}\ntQ".encode()


def view(offset=0, size=4, stride=1, of=None):
    return b"ctorch._utils\n_rebuild_tensor\n(" + (of or storage()) + f"I{offset}\n(I{size}\nt(I{stride}\nttR".encode()


def legacy(pickled):
    head = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
    return head + b"\x80\x02" + pickled + b"." + pickle.dumps([], 2) + bytes(100)


def safetensors(shape, end, held):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(held)


def with_attribute(target, name):
    return archive(target + f"}}V{name}\nI1\nsb".encode())


ARRAY = b"cnumpy.core.multiarray\n_reconstruct\n)R(I1\n(I9\ntcnumpy\ndtype\n(V%b\ntR(I3\nV|\ntbI0\nC\x0812345678tb"
FILES = {
    "empty": (lambda: b"", "is empty"),
    "lfs": (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "html": (lambda: b"\n<!DOCTYPE html><html>", "a web page"),
    "text": (lambda: b"404: Not Found", "starts with b'404"),
    "pickle": (lambda: pickle.dumps({"a": 1}), "a plain pickle"),
    "cut zip": (lambda: archive(view())[:-30], "truncated"),
    "changed data": (lambda: archive(view(), k=b"x" * 16).replace(b"xxxx", b"xxxy"), "CRC"),
    "long view": (lambda: archive(view(size=5)), "outside its storage"),
    "far view": (lambda: archive(view(offset=1)), "outside its storage"),
    "wide view": (lambda: archive(view(stride=1 << 40)), "outside its storage"),
    "backward view": (lambda: archive(view(offset=3, stride=-1)), "negative"),
    "overflowing view": (lambda: archive(view(size=1 << 62, stride=0)), "overflows"),
    "short record": (lambda: archive(view(of=storage(5))), "holds 16 bytes"),
    "missing record": (lambda: archive(view(of=storage(key="other"))), "data/other"),
    "two sizes": (lambda: archive(view() + view(of=storage(8))), "two sizes"),
    "huge storage": (lambda: archive(storage(1 << 40)), "more than the file can hold"),
    "huge legacy storage": (lambda: legacy(storage(1 << 40)), "more than the file can hold"),
    "legacy storage without data": (lambda: legacy(view()), "no data"),
    "huge string": (lambda: legacy(b"\x8e" + (1 << 45).to_bytes(8, "little")), "truncated"),
    "huge bytearray": (lambda: archive(b"c__builtin__\nbytearray\n(I99999999999\ntR"), "expected bytes"),
    "data bomb": (lambda: archive(storage(20 << 20), zipfile.ZIP_DEFLATED, k=bytes(80 << 20)), "more than the file"),
    "pickle bomb": (lambda: archive(b"N" * (8 << 20), zipfile.ZIP_DEFLATED), "would expand"),
    "deep tuple": (lambda: archive(b"})" + b"\x85" * 200_000 + b"Ns"), "nested too deeply"),
    "deep list": (lambda: archive(b"]" * 5000 + b"a" * 4999), "nested too deeply"),
    "laughing key": (lambda: archive(b"})" + b"2\x86" * 80 + b"Ns"), "key in it is too large"),
    "repeated set": (
        lambda: archive(b"c__builtin__\nset\nq\0(" + b"K\1" * 20_000 + b"l\x85q\1" + b"h\0h\1R" * 20_000),
        "expands to far more",
    ),
    "state of a tensor": (lambda: with_attribute(view(), "_offset"), "sets the state of a Tensor"),
    "state of a dtype": (lambda: with_attribute(b"ctorch\nfloat32\n", "itemsize"), "sets the state of a DType"),
    "state of a class": (lambda: with_attribute(b"ccoldpress.nn\nLinear\n", "forward"), "sets the state"),
    "state of a function": (lambda: with_attribute(b"ctorch.nn.functional\nrelu\n", "x"), "sets the state"),
    "hidden method": (lambda: with_attribute(b"ccollections\nOrderedDict\n)R", "items"), "reserved attribute"),
    "hidden gradient": (
        lambda: archive(b"ctorch._utils\n_rebuild_parameter_with_state\n(" + view() + b"\x88N}V_grad\nI1\nstR"),
        "reserved attribute",
    ),
    "item of a tensor": (lambda: archive(view() + b"K\0K\1s"), "not Tensor"),
    "constructor": (lambda: archive(b"ccoldpress.nn\nLinear\n(I99999\nI99999\ntR"), "constructor"),
    "called function": (lambda: archive(b"ctorch.nn.functional\nrelu\n(" + view() + b"tR"), "not allowed"),
    "our internals": (lambda: archive(b"ccoldpress._core.storage\nStorage\n"), "never imports or runs"),
    "array of pointers": (lambda: archive(ARRAY % b"O8"), "expected list"),
    "short array": (lambda: archive(ARRAY % b"f8"), "has 8 bytes"),
    "instance": (lambda: archive(b"(ios\nsystem\n"), "INST"),
    "cut safetensors": (lambda: safetensors([4], 16, 15), "promises 16 bytes"),
    "huge safetensors": (lambda: safetensors([1 << 40], 16, 16), "does not agree"),
}


@pytest.mark.parametrize("name", FILES)
def test_the_trouble_is_named(name, tmp_path):
    make, message = FILES[name]
    (tmp_path / "bad.pt").write_bytes(make())
    with pytest.raises((pickle.UnpicklingError, EOFError), match=rf"bad\.pt.*{message}"):
        T.load(tmp_path / "bad.pt", weights_only=False)


@pytest.mark.parametrize("weights_only", [None, False, True])
@pytest.mark.parametrize("container", [archive, legacy, lambda body: b"\x80\x02" + body + b"."])
def test_nothing_is_run_or_imported(container, weights_only, tmp_path):
    call = f"c{os.mkdir.__module__}\nmkdir\n(V{tmp_path / 'made'}\ntR".encode()
    for body, name in ((call, "mkdir"), (b"cthis\ns\n", r"this\.s"), (b"c__builtin__\ngetattr\n", "getattr")):
        with pytest.raises(pickle.UnpicklingError, match=f"{name}.*add_safe_globals"):
            T.load(io.BytesIO(container(body)), weights_only=weights_only)
    assert not os.listdir(tmp_path) and "this" not in sys.modules


def test_what_we_lack_is_named(tmp_path):
    path = tmp_path / "a.pt"
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), path)
    with pytest.raises(RuntimeError, match="TorchScript"):
        T.load(path)
    for value, message in ((torch.eye(2).to_sparse(), "sparse"), (torch.ones(1).to(torch.float8_e5m2), "8-bit")):
        torch.save(value, path)
        with pytest.raises(RuntimeError, match=message):
            T.load(path)


def test_random_damage_is_an_error_or_a_sound_value():
    buffer, rng, refused = io.BytesIO(), random.Random(0), 0
    state = {"a": torch.ones(3, 2).t(), "b": torch.nn.Parameter(torch.ones(2)), "c": np.arange(3), "d": {1}}
    torch.save(state, buffer, _use_new_zipfile_serialization=False)
    for _ in range(1000):
        data = bytearray(buffer.getvalue())
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            with warnings.catch_warnings(action="ignore"):
                loaded = T.load(io.BytesIO(data[: rng.choice([len(data), rng.randrange(1, len(data))])]))
        except pickle.UnpicklingError:
            refused += 1
            continue
        for value in loaded.values() if isinstance(loaded, dict) else ():
            if isinstance(value, T.Tensor):
                assert value._offset + value._layout.span_bytes <= value._storage.size
    assert refused > 500
