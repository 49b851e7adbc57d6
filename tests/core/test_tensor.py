"""Promotion, strides, aliasing and sharing, against PyTorch where it has an answer."""

import copy
import gc
import itertools
import pickle

import numpy as np
import pytest
import torch
from support.processes import python

import coldpress as T

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")


def name(dtype):
    return str(dtype).split(".")[1]


def test_promotion():
    def operands(module):
        tensors = [module.ones(shape, dtype=getattr(module, dtype)) for dtype in DTYPES for shape in ((), (1,))]
        return list(itertools.product(tensors, [*tensors, True, 1, 1.0]))

    for (a, b), (x, y) in zip(operands(T), operands(torch)):
        described = [item._layout if isinstance(item, T.Tensor) else type(item) for item in (a, b)]
        assert name(T._base.dtypes.result_type(described)) == name(torch.result_type(x, y))


@pytest.mark.parametrize(
    "code",
    [
        *(
            "x.permute(2, 0, 3, 1) + 1",
            "x.transpose(1, 3).exp() * x.transpose(1, 3)",
            "x[:, ::2].clone()",
            "x.mT.double()",
        ),
        *("x[1, :, None, 1:]", "x[:, :1].expand(-1, 7, -1, -1)", "x[..., :3].reshape(6, 4, 3)", "x[:, 1:].view(2, -1)"),
        *("x.unsqueeze(2)", "x.diagonal(1, 2, 3)", "x.unfold(3, 2, 2)", "T.zeros_like(x.mT)", "x.mT.sum(1)"),
        *("T.conv2d(x, T.ones(6, 3, 2, 2))", "T.conv2d(last, T.ones(6, 3, 2, 2))", "F.max_pool2d(last, 2).relu()"),
        *("F.batch_norm(last, None, None, training=True)", "last + x", "x + last", "last.contiguous()"),
    ],
)
def test_strides_and_offsets(code):
    def layout(module):
        x = module.ones(2, 3, 4, 5)
        y = eval(
            code,
            {"T": module, "F": module.nn.functional, "x": x, "last": x.contiguous(memory_format=module.channels_last)},
        )
        return (
            tuple(y.shape),
            y.stride(),
            y.storage_offset(),
            y.is_contiguous(),
            y.is_contiguous(memory_format=module.channels_last),
        )

    assert layout(T) == layout(torch)


@pytest.mark.parametrize(
    "data",
    [
        3,
        2.5,
        True,
        [],
        [[1, 2], [3, 4]],
        [1, 2.5],
        [True, 2],
        range(3),
        np.float64(1),
        [np.ones(2, "f8")],
        [2**62 + 1],
        np.arange(3)[::-1].copy(),
    ],
)
def test_the_dtype_is_inferred_from_data(data):
    ours, theirs = (
        T.tensor(data),
        torch.tensor(np.array(data) if isinstance(data, list) and data and isinstance(data[0], np.ndarray) else data),
    )
    assert (name(ours.dtype), ours.tolist()) == (name(theirs.dtype), theirs.tolist())


def test_numpy_and_python_numbers_mix_with_tensors():
    x = T.tensor([1.0, 2.0])
    for result in (x * np.float64(2), np.float32(2) * x, np.array([2, 2], "f4") * x, x + x.numpy()):
        assert (type(result), result.dtype, result.tolist()) == (T.Tensor, T.float32, [2, 4])
    assert [10, 20][T.tensor(1)] == 20 and 2 in x and [row.item() for row in x] == [1, 2] and x != None  # noqa: E711
    assert T.Tensor([1, 2]).dtype is T.float32 and T.Tensor(2, 3).shape == (2, 3)


def test_an_overlapping_write_reads_the_old_values():
    x = T.arange(100.0)
    x[1:] += x[:-1]
    assert x.tolist() == [0, *range(1, 198, 2)]
    square = T.arange(400.0).view(20, 20)
    assert T.equal(square.clone().t(), square.copy_(square.t()))
    array = np.arange(100.0)
    T.from_numpy(array[1:]).copy_(T.from_numpy(array[:-1]))
    assert array.tolist() == [0, *range(99)]


def test_a_chain_of_convolutions_stays_channels_last_until_a_view_needs_otherwise():
    x, weight = T.randn(2, 4, 6, 6), T.randn(4, 4, 1, 1)
    y = T.nn.functional.batch_norm(T.conv2d(x, weight), None, None, training=True).relu_().add_(x)
    flat, expected = y.view(2, -1), y.clone().flatten(1).tolist()
    assert y.is_contiguous() and y._storage.unsettled.layouts[1].strides == (144, 1, 24, 4)
    assert flat.tolist() == expected and y._storage.unsettled is None


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bfloat16"])
def test_numpy_and_dlpack_share_memory_both_ways(dtype):
    array = np.zeros((4, 6), dtype)[1:, ::2].T
    x = T.from_numpy(array)
    aliases = [
        x.numpy(),
        np.asarray(x),
        np.from_dlpack(x),
        torch.from_dlpack(x),
        T.from_dlpack(torch.from_numpy(array)),
    ]
    x[2, 1] = 1
    aliases[3][0, 0] = 1
    assert all(alias.tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0]] for alias in (array, *aliases))


def test_an_exported_array_outlives_its_tensor():
    array, capsule = T.full((100_000,), 3.0).numpy(), torch.from_dlpack(T.full((100_000,), 4.0))
    gc.collect()
    reuse = [T.zeros(100_000) for _ in range(4)]
    assert (array == 3).all() and (capsule == 4).all() and reuse


def test_a_read_only_or_unaligned_array_is_safe(tmp_path):
    (tmp_path / "data").write_bytes(b"x" + np.arange(100, dtype="f4").tobytes())
    x = T.from_numpy(np.memmap(tmp_path / "data", "f4", "r", offset=1))
    assert (x * 2).sum().item() == 9900 and not x.numpy().flags.writeable
    with pytest.raises(RuntimeError, match="read-only"):
        x[3:].add_(1)


def test_copies_and_pickles():
    base = T.arange(6.0).requires_grad_()
    base.note, base.grad = "kept", T.ones(6)
    whole, part = copy.deepcopy([base, base.detach()[2:]])
    part.zero_()
    assert (whole.tolist(), whole.note, whole.requires_grad, base[5].item()) == ([0, 1, 0, 0, 0, 0], "kept", True, 5)
    assert whole.grad is not base.grad and T.equal(whole.grad, base.grad)
    restored = pickle.loads(pickle.dumps(T.nn.Parameter(base.bfloat16()[::2])))
    assert (type(restored), restored.dtype, restored.tolist()) == (T.nn.Parameter, T.bfloat16, [0, 2, 4])


def test_importing_loads_nothing_heavy():
    heavy = "llvmlite", "ml_dtypes", "PIL", "click", "safetensors", "torch", "coldpress.nn"
    assert python(f"import sys; print([name for name in {heavy} if name in sys.modules])") == "[]"
