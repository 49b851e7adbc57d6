"""Networks follow the CPU's losses, eagerly and compiled."""

import copy

import pytest
from support import gpus

import coldpress as T
import coldpress.nn.functional as F
from coldpress import models, nn
from coldpress.models._resnet import BasicBlock


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.cell, self.out = nn.Embedding(30, 16), nn.LSTM(16, 24, batch_first=True), nn.Linear(24, 10)

    def forward(self, words):
        return self.out(self.cell(self.words(words))[0][:, -1])


def residual():
    stem = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    shortcut = nn.Sequential(nn.Conv2d(16, 32, 1, 2, bias=False), nn.BatchNorm2d(32))
    blocks = [BasicBlock(16, 16), BasicBlock(16, 32, 2, shortcut)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


def transformer():
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.1, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(30, 32), layer, copy.deepcopy(layer), nn.Flatten(), nn.Linear(32 * 12, 10))


NETWORKS = {
    "lenet": (models.LeNet, lambda: T.randn(8, 1, 28, 28)),
    "resnet": (residual, lambda: T.randn(8, 3, 16, 16)),
    "lstm": (Recurrent, lambda: T.randint(30, (8, 6))),
    "transformer": (transformer, lambda: T.randint(30, (8, 12))),
}


def losses(model, batches, device, wrap, half=None):
    model = copy.deepcopy(model).to(device)
    optimizer = T.optim.SGD(model.parameters(), 0.02, momentum=0.9)

    def step(x, y):
        optimizer.zero_grad()
        with T.autocast(T.device(device).type, half, enabled=half is not None):
            loss = F.cross_entropy(model(x.to(device)), y.to(device))
        loss.backward()
        optimizer.step()
        return loss.detach()

    T.manual_seed(1)
    step = wrap(step)
    return T.stack([step(*batch) for batch in batches]).cpu()


def problem(name):
    make, draw = NETWORKS[name]
    return make(), [(draw(), T.randint(10, (8,))) for _ in range(2)] * 4


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "lenet" else pytest.mark.full) for name in NETWORKS]
)
@pytest.mark.parametrize("wrap", [lambda step: step, T.compile], ids=["eager", "compiled"])
def test_losses_follow_the_cpus(device, name, wrap):
    model, batches = problem(name)
    expected = losses(model, batches, "cpu", lambda step: step)
    assert expected[-2] < expected[0]
    gpus.assert_close([losses(model, batches, device, wrap)], [expected], 1e-3)


@pytest.mark.full
def test_only_rounding_parts_them(device):
    """In float32, a ReLU that rounds the other way moves a ResNet's later losses by 2e-4."""
    model, batches = problem("resnet")
    found = [
        losses(model.double(), [(x.double(), y) for x, y in batches], place, T.compile) for place in (device, "cpu")
    ]
    gpus.assert_close(found[:1], found[1:], 1e-11)


@pytest.mark.full
@pytest.mark.parametrize("name", NETWORKS)
def test_autocast(device, name):
    model, batches = problem(name)
    gpus.assert_close(
        [losses(model, batches, device, T.compile, T.bfloat16)], [losses(model, batches, "cpu", T.compile)], 3e-2
    )


def test_a_step_is_one_plan(device, planned):
    losses(*problem("lenet"), device, T.compile)
    assert (planned["flushes"], planned["replays"]) == (8, 0)
