"""What a soaked process does, over and over. Each function does one round, and checks it against NumPy."""

from __future__ import annotations

import os
import select
import signal
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.testing import assert_allclose  # now, since Python can hang a child that is forked during an import

import coldpress as torch
from coldpress import nn
from coldpress.nn import functional
from coldpress.utils.data import DataLoader, TensorDataset

Random = np.random.Generator
PATIENCE_SECONDS = 600  # the machine may be busy with other work


def numbers(random: Random, *shape: int) -> np.ndarray[Any, Any]:
    return random.standard_normal(shape, np.float32)


def require_close(tensor: Any, expected: Any) -> None:
    assert_allclose(tensor.detach().numpy(), expected, rtol=2e-3, atol=2e-3, equal_nan=False)


def _softmax(x: Any) -> Any:
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def _convolved(images: Any, weight: Any) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(images, weight.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight)


def _dense(random: Random, size: Callable[[int], int]) -> Any:
    depth = size(96)
    arrays = numbers(random, size(96), depth), numbers(random, depth, size(96))
    return arrays, lambda x, w: (x @ w).tanh().sum(1), np.tanh(arrays[0] @ arrays[1]).sum(1)


def _attention(random: Random, size: Callable[[int], int]) -> Any:
    q, k, v = arrays = numbers(random, 3, size(3), size(4), size(48), 8 * size(4))
    return arrays, functional.scaled_dot_product_attention, _softmax(q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5) @ v


def _convolution(random: Random, size: Callable[[int], int]) -> Any:
    channels, side = size(20), size(3)
    arrays = (
        numbers(random, size(3), channels, 3 + size(16), 3 + size(16)),
        numbers(random, size(20), channels, side, side),
    )
    return arrays, lambda x, w: functional.conv2d(x, w).relu(), np.maximum(_convolved(*arrays), 0)


def _rows(random: Random, size: Callable[[int], int]) -> Any:
    x, shift = arrays = numbers(random, 2, size(6), size(40), size(200))
    return arrays, lambda x, shift: (x + shift).softmax(-1).cumsum(1), _softmax(x + shift).cumsum(1)


@torch.compile
def _applied(function: Callable[..., Any], *tensors: Any) -> Any:
    return function(*tensors)


def new_shapes(random: Random) -> None:
    """Eagerly, then recorded, planned, and run from the plan. All threads share the compiled function."""
    case = (_dense, _attention, _convolution, _rows)[random.integers(4)]
    arrays, function, expected = case(random, lambda most: int(random.integers(1, most + 1)))
    tensors = [torch.tensor(array) for array in arrays]
    require_close(function(*tensors), expected)
    for _ in range(3):
        require_close(_applied(function, *tensors), expected)


def _descend(optimizer: Any, loss: Any) -> Any:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


@torch.compile
def _step(model: Any, optimizer: Any, x: Any, y: Any) -> Any:
    return _descend(optimizer, functional.cross_entropy(model(x), y))


def train_by_hand(random: Random) -> None:
    """A linear model from a loader, whose weights must be those that NumPy's arithmetic gives."""
    x, y = numbers(random, 200, 300), random.integers(10, size=200)
    model, batch = nn.Linear(300, 10, bias=False), int(random.integers(20, 70))
    optimizer, weight = torch.optim.SGD(model.parameters(), 0.1), model.weight.detach().numpy().astype(float)
    data = TensorDataset(torch.tensor(x), torch.tensor(y))
    loader = DataLoader(data, batch, num_workers=int(random.random() < 0.2))
    for number, pair in enumerate(loader):
        _step(model, optimizer, *pair)
        rows, labels = x[number * batch :][:batch], y[number * batch :][:batch]
        weight -= 0.1 * (_softmax(rows @ weight.T) - np.eye(10)[labels]).T @ rows / len(rows)
    require_close(model.weight, weight)


def train_pictures(random: Random) -> None:
    """A convolutional network must learn which half of a picture is brighter."""
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16 * 49, 2)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), 0.003)
    for _ in range(40):
        x, y = numbers(random, 32, 3, 16, 16), random.integers(2, size=32)
        x[:, :, :8] += 2 * y[:, None, None, None] - 1
        loss = _step(model, optimizer, torch.tensor(x), torch.tensor(y)).item()
    assert loss < 0.05, loss


_weight = numbers(np.random.default_rng(0), 256, 256) / 16
_shared_weight = torch.tensor(_weight)
_shared_model = torch.compile(lambda x: ((x @ _shared_weight).relu() @ _shared_weight).softmax(1))


def infer(random: Random) -> None:
    for _ in range(20):
        x = numbers(random, int(random.integers(1, 33)), 256)
        require_close(_shared_model(torch.tensor(x)), _softmax(np.maximum(x @ _weight, 0) @ _weight))


def fork(random: Random) -> None:
    """While the other threads are in the middle of their work. The child computes, and compiles."""
    seed, (reading, writing) = random.integers(1 << 62), os.pipe()
    if not (child := os.fork()):
        try:
            for activity in (infer, new_shapes):
                activity(np.random.default_rng(seed))
            os.write(writing, b"right")
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb", buffering=0) as answer:
        if not select.select([answer], [], [], PATIENCE_SECONDS)[0]:
            os.kill(child, signal.SIGABRT)  # faulthandler then shows where it was
        assert (answer.read(5), os.waitpid(child, 0)[1]) == (b"right", 0), "a forked child failed or hung"
