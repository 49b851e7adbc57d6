"""Bad input raises PyTorch's exception type, with the op and the values."""

import re

import numpy as np
import pytest
import torch

import coldpress

CASES = {
    "x + T.ones(4)": r"add: shapes \(2, 3\) and \(4,\)",
    "x + 'text'": "unsupported operand",
    "x + 2**70": "add: 1180591620717411303424",
    "T.add(x, None)": "add: .*NoneType",
    "T.exp([1])": "exp: input must be a tensor, not list",
    "T.ones(3).add_(x)": r"add: .*\(2, 3\).*\(3,\)",
    "i.add_(0.5)": "add: result type .*float32.*int64",
    "i.add(i, alpha=0.5)": "add: alpha.*0.5",
    "T.ones(1).expand(3).add_(1)": "add: more than one element",
    "-(x > 0)": "neg .*bool",
    "(x > 0) - (x > 0)": "sub .*bool",
    "x & x": "bitwise_and .*float32",
    "i // 0": "ZeroDivisionError",
    "i % T.zeros_like(i)": "ZeroDivisionError",
    "i ** -1": "pow: .*-1",
    "x.div(2, rounding_mode='up')": "div: .*'up'",
    "x.clamp()": "clamp: at least one",
    "i.byte().clamp(0, 256)": "clamp: .*256 .*uint8",
    "T.where(i > 0, i.byte(), 300)": "where: .*300 .*uint8",
    "F.hardtanh(i.byte(), 0, 256)": "hardtanh: .*256 .*uint8",
    "F.threshold(i.char(), 5, 300)": "threshold: .*300 .*int8",
    "i.char().clamp_(min=-200)": "clamp: .*-200 .*int8",
    "T.randperm(257, dtype=T.uint8)": "randperm: .*uint8 .*257",
    "T.randperm(2050, dtype=T.float16)": "randperm: .*float16 .*2050",
    "T.randint(2**30, (1,), dtype=T.float16)": "randint: .*1073741824.*float16",
    "T.empty(2).uniform_(-3e38, 3e38)": "uniform_: .*width.*float32",
    "T.empty(2).uniform_(0, float('inf'))": "uniform_: .*inf.*float32",
    "setattr(x, 'data', [1.0])": "data: .*must be a tensor, not list",
    "T.where(x, x, x)": "where: .*bool.*float32",
    "x.view(4)": r"view: shape \[4\] .* size 6",
    "x.view(-1, -1)": "view: shape",
    "x.view(2.0, 3)": "view: shape must be integers",
    "x.t().view(6)": "view: .*reshape",
    "x.view_as((3, 2))": "view_as: other must be a tensor, not tuple",
    "T.promote_types(T.int8, 'half')": "dtype must be .*'half'",
    "x.permute(0)": r"permute: \(0,\)",
    "x.permute(0, 0)": "permute: .*more than once",
    "x.transpose(0, 2)": "transpose: .*got 2",
    "x.expand(3, 3)": r"expand: .*\(2, 3\).*\(3, 3\)",
    "x.unsqueeze(4)": "unsqueeze: .*got 4",
    "x.narrow(1, 2, 2)": "narrow: .*2.*2.*3",
    "x.split([1, 1], 1)": r"split: .*\[1, 1\].*3",
    "x.split(0)": "split: ",
    "x.as_strided((9,), (1,))": "as_strided: .*6 elements",
    "x.as_strided((2,), (-1,))": "as_strided: ",
    "x.size(2)": "size: .*got 2",
    "x[2]": "index 2 .* dimension 0 with size 2",
    "x[:, -4]": "index -4 .* dimension 1 with size 3",
    "x[0, 0, 0]": r"too many indices .*\(2, 3\)",
    "x[::-1]": "step .*-1",
    "x[0.5]": "float",
    "x[x]": "float32",
    "x[T.tensor([0, 5])]": "index 5 .* size 2",
    "x[T.tensor([-2**63])]": "index -9223372036854775808",
    "x[[0, 1], [0, 1, 2]]": r"\(2,\) and \(3,\)",
    "x[T.ones(3) > 0]": r"mask of shape \(3,\)",
    "T.ones(0, 3)[T.tensor([0])]": "index 0 .* size 0",
    "x.__setitem__(T.tensor([7]), 1)": "index 7 .* size 2",
    "x.__setitem__(0, T.ones(4))": r"\(3,\) and \(4,\)",
    "x.__setitem__(T.tensor([0]), i)": "float32.*int64",
    "x.gather(1, i[None] + 5)": "gather: index [567] .* size 3",
    "x.gather(1, -i[None])": "gather: index -",
    "x.gather(1, i)": r"gather: .*\(3,\)",
    "x.gather(0, x)": "gather: .*float32",
    "x.scatter(0, i[None], 1.0)": "scatter: index 2 .* size 2",
    "x.index_select(0, i)": "index_select: index 2 .* size 2",
    "F.embedding(i, x)": "embedding: index 2 .* size 2",
    "F.one_hot(i, 2)": "one_hot: index 2",
    "x.sum(2)": "sum: .*got 2",
    "x.sum((0, 0))": "sum: .*more than once",
    "i.mean()": "mean: .*int64",
    "T.ones(0).max()": r"max: .*\(0,\)",
    "T.ones(0, 3).amax(0)": r"amax: .*\(0, 3\)",
    "T.ones(0).argmax()": r"\(0,\)",
    "x @ x": r"matmul: shapes \(2, 3\) and \(2, 3\)",
    "x @ x.t().double()": "matmul: .*float32.*float64",
    "T.mm(x, T.ones(3))": r"mm: .*\(3,\)",
    "T.bmm(T.ones(2, 2, 3), T.ones(3, 3, 2))": r"\(2, 2, 3\) and \(3, 3, 2\)",
    "F.linear(x, T.ones(4, 5))": r"linear: input \(2, 3\) and weight \(4, 5\)",
    "T.cat([])": "cat: .*non-empty",
    "T.cat([x, T.ones(2, 2)])": r"cat: .*\(2, 3\).*\(2, 2\)",
    "T.stack([x, x.t()])": r"stack: .*\(2, 3\).*\(3, 2\)",
    "T.stack([x, 1])": "stack: .*int",
    "F.conv2d(image, T.ones(4, 2, 3, 3))": "conv2d: .*3 channels.*expects 2",
    "F.conv2d(image, T.ones(4, 3, 9, 9))": r"conv2d: .*\(9, 9\).*\(5, 5\)",
    "F.conv2d(image, T.ones(4, 3, 3, 3), T.ones(3))": r"conv2d: .*\(4,\), not \(3,\)",
    "F.conv2d(image, T.ones(4, 3, 3, 3), stride=0)": "conv2d: stride .*0",
    "F.conv2d(image, T.ones(4, 3, 3, 3), padding=-1)": "conv2d: padding .*-1",
    "F.conv2d(image, T.ones(4, 1, 3, 3), groups=3)": "conv2d: .*3 groups",
    "F.conv2d(image.double(), T.ones(4, 3, 3, 3))": "conv2d: .*float64.*float32",
    "F.conv2d(x, T.ones(4, 3, 3, 3))": r"conv2d: .*\(2, 3\)",
    "F.max_pool2d(image, 6)": r"max_pool2d: .*\(6, 6\)",
    "F.max_pool2d(image, 2, padding=2)": r"max_pool2d: padding \(2, 2\)",
    "F.max_pool2d(image, 2, 2**40)": "max_pool2d: stride .*1099511627776",
    "F.avg_pool2d(image, 0)": "avg_pool2d: kernel_size .*0",
    "F.batch_norm(x, T.ones(2), T.ones(2))": r"batch_norm: running_mean .*\(3,\)",
    "F.batch_norm(x[:1], None, None, training=True)": "batch_norm: .*more than 1 value",
    "F.layer_norm(x, (2,))": r"layer_norm: .*\(2,\)",
    "i.softmax(0)": "softmax: .*int64",
    "F.cross_entropy(x, T.tensor([0, 3]))": "cross_entropy: target 3 .* 3 classes",
    "F.cross_entropy(x, T.tensor([0, -1]))": "cross_entropy: target -1",
    "F.cross_entropy(x, i)": r"cross_entropy: .*\(2,\), not \(3,\)",
    "F.cross_entropy(x, T.ones(2))": "cross_entropy: .*float32",
    "F.mse_loss(x, x, reduction='avg')": "mse_loss: 'avg'",
    "F.dropout(x, 1.5)": "dropout: .*1.5",
    "F.pad(x, (3, 0), 'reflect')": r"pad: .*\(3, 0\)",
    "T.zeros(-1)": r"negative dimension: \(-1,\)",
    "T.zeros(2**40, 2**40)": "overflows",
    "T.zeros(2, dtype='float')": "dtype must be",
    "T.zeros(2, device='gpu')": "'gpu' is not a device",
    "T.full((2,), 300, dtype=T.uint8)": "full: .*300",
    "T.arange(0, 5, -1)": "arange: .*-1",
    "T.randint(3, 3, (1,))": r"randint: .*\[3, 3\)",
    "T.rand(2, dtype=T.int64)": "int64",
    "T.tensor([[1, 2], [3]])": "shape",
    "T.tensor('text')": "tensor: .*str",
    "T.tensor([300], dtype=T.uint8)": "tensor: .*300",
    "T.from_numpy(np.ones(3)[::-1])": r"from_numpy: strides \(-8,\)",
    "T.from_numpy(np.ones(3, '>f4'))": "from_numpy: .*byte order",
    "T.from_numpy(np.array(['a']))": "U1",
    "x.item()": "item: .*6 elements",
    "bool(x)": "6 elements is ambiguous",
    "float(x)": r"\(2, 3\)",
    "len(x[0, 0])": "0-d",
    "i.requires_grad_()": "int64",
    "x.sum().backward()": "does not require grad",
    "(x.requires_grad_() * 2).backward()": r"scalar outputs, not shape \(2, 3\)",
    "x.requires_grad_().add_(1)": "a leaf Variable",
    "x.requires_grad_()[0].zero_()": "a view of a leaf",
    "x.requires_grad_().numpy()": "detach",
    "setattr(x, 'grad', T.ones(3))": r"\[3\].*\[2, 3\]",
}


def raised(T, code, wrap=lambda function: function):
    names = {"T": T, "F": T.nn.functional, "np": np, "x": T.ones(2, 3), "i": T.arange(3), "image": T.ones(1, 3, 5, 5)}
    with pytest.raises(Exception) as caught:
        wrap(lambda: eval(code, names))()
    return caught.value


@pytest.mark.parametrize("code", CASES)
def test_the_type_is_pytorchs_and_the_message_gives_the_values(code, guarded, planned):
    expected = raised(torch, code)
    for error in (raised(coldpress, code), raised(coldpress, code, coldpress.compile)):
        assert isinstance(error, type(expected)), f"{error!r}, but PyTorch raises {expected!r}"
        assert re.search(CASES[code], str(error))


def test_dividing_the_lowest_integer_by_minus_one_does_not_trap():
    lowest = coldpress.full((19,), -(2**63))
    assert (lowest // -1).tolist() == [-(2**63)] * 19 and not (lowest % -1).any()


def test_a_device_that_is_not_there_is_named():
    assert not coldpress.cuda.is_available()
    with pytest.raises(RuntimeError, match="device 'cuda:0' is not available"):
        coldpress.ones(1).to("cuda:0")
