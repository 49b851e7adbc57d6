"""Whole training runs: their losses against PyTorch's, and their memory."""

import runpy

import numpy as np
import pytest
import torch
from support.processes import python

import coldpress

pytestmark = pytest.mark.full


@pytest.mark.parametrize("name", ["train_mlp", "train_lenet", "train_resnet18", "train_lstm", "train_gpt"])
def test_the_loss_follows_pytorchs(name, shared, monkeypatch):
    """Within ten times the gap between PyTorch's own float32 and float64 runs, with the direct convolution."""
    monkeypatch.setattr(coldpress.backends.cpu.algorithms, "winograd", False)
    workloads = runpy.run_path(str(shared("bench/workloads.py")))
    torch.manual_seed(0)
    weights = workloads[name](torch)[0].state_dict()

    def losses(T, dtype, wrap=lambda step: step):
        model, optimizer, inputs, targets = workloads[name](T)
        model.load_state_dict({key: T.from_numpy(value.numpy()) for key, value in weights.items()})
        step = wrap(workloads["training_step"](T, model.to(dtype), optimizer))
        inputs = inputs.to(dtype) if inputs.is_floating_point() else inputs
        return np.array([step(inputs, targets).item() for _ in range(20)])

    expected = losses(torch, torch.float32)
    allowed = 10 * np.abs(expected - losses(torch, torch.float64)).max()
    gaps = [np.abs(losses(coldpress, coldpress.float32, *wrap) - expected).max() for wrap in ((), (coldpress.compile,))]
    print(f"{name}: eager {gaps[0]:.2e}, compiled {gaps[1]:.2e}, allowed {allowed:.2e}")
    assert max(gaps) <= allowed


@pytest.mark.parametrize("compiled", [False, True])
def test_memory_stays_flat_as_shapes_change(compiled):
    megabytes = python(
        f"""
        import random
        nn, F = T.nn, T.nn.functional
        embed, conv = nn.Embedding(50, 16), nn.Conv1d(16, 16, 3, padding=1)
        norm, head = nn.LayerNorm(16), nn.Linear(16, 5)
        optimizer = T.optim.AdamW(nn.ModuleList([embed, conv, norm, head]).parameters())

        @T.compile(disable={not compiled})
        def step(tokens, labels):
            optimizer.zero_grad()
            h = norm(conv(embed(tokens).mT).relu().mT)
            F.cross_entropy(head(F.scaled_dot_product_attention(h, h, h).mean(1)), labels).backward()
            optimizer.step()

        random.seed(0)
        for number in range(1, 10_001):
            batch, length = random.randint(1, 64), random.randint(1, 100)
            step(T.randint(50, (batch, length)), T.randint(5, (batch,)))
            if number % 1000 == 0:
                print(int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20)
        """,
        timeout=3000,
    )
    sizes = list(map(int, megabytes.split()))
    print(sizes)
    assert np.median(sizes[5:]) <= np.median(sizes[:5]) * 1.05  # one sample swings by 20 MB as the caches turn over
