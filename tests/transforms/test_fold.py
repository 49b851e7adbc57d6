import copy
import random
import runpy
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import coldpress as cp
from coldpress import nn
from coldpress._base import trees
from coldpress._transforms.folding import recording
from coldpress.models import Tree, TreeLSTM
from coldpress.utils.checkpoint import checkpoint

F = nn.functional
BENCHMARK = types.SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "fold.py")))


@pytest.fixture
def flushes(monkeypatch):
    """The number of steps in each."""
    counts, run = [], recording.run
    monkeypatch.setattr(recording, "run", lambda steps, groups: (counts.append(len(steps)), run(steps, groups)))
    return counts


def looped(function):
    return lambda *columns: list(map(function, *columns))


def outcome(function, examples, leaves, order=1):
    cp.manual_seed(1)
    results = [x for x in trees.leaves(function(examples)) if isinstance(x, cp.Tensor)]
    loss = sum((x * (n % 5 + 1)).square().sum() for n, x in enumerate(results) if x.requires_grad)
    grads = cp.autograd.grad(loss, leaves, create_graph=order > 1, allow_unused=True)
    if order > 1:
        grads = cp.autograd.grad(sum(x.square().sum() for x in grads if x is not None), leaves, allow_unused=True)
    grads = [cp.zeros_like(leaf) if grad is None else grad for leaf, grad in zip(leaves, grads)]
    return [(x.requires_grad, x.stride(), type(x)) for x in results], results + grads


def assert_as_the_loop(function, examples, leaves, order=1, transform=cp.fold):
    found, expected = (outcome(way(function), examples, leaves, order) for way in (transform, looped))
    assert found[0] == expected[0]
    for ours, theirs in zip(found[1], expected[1]):
        cp.testing.assert_close(
            ours, theirs, rtol=1e-4, atol=1e-4 * max(1, theirs.abs().max().item() if theirs.is_floating_point() else 1)
        )


def accumulating(x, layer):
    total = cp.zeros(4)
    for row in x:
        total += F.relu(layer(row), inplace=True)
        total *= 0.5
    return total


def writing_through_a_view(x, layer):
    h = layer(x)
    first = h[0]
    before = first * 1
    h[:, :2].mul_(3)
    return before, first + 1, h, first


def writing_to_what_was_viewed(x, layer):
    h = layer(x)
    first = h[0]
    h += 1
    return first * 2


def changing_an_operand_later(x, layer):
    array, scale = np.ones(4, np.float32), cp.ones(4)
    h = layer(x) + scale + cp.from_numpy(array)
    scale += 1
    array += 1
    return h + scale


def without_gradients(x, layer):
    h = layer(x)
    with cp.no_grad():
        quiet, part = h.tanh(), h[0]
    return h.tanh() * quiet + h.detach().tanh(), quiet, part * 2


def branching(x, layer):
    h = layer(x).tanh()
    assert "tensor" in repr(h)
    return h * h.sum().item() if h[0, 0] > 0 else h.exp()


def filling_rows(x, layer):
    out = cp.zeros(len(x), 4)
    for number, row in enumerate(x):
        out[number] = layer(row)
    return out


class Doubled(cp.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 3


def hooked(x, layer):
    h = layer(x)
    h.register_hook(lambda grad: grad * 2)
    return h.tanh()


def recurrent(x, layer):
    h = cp.zeros(4)
    for row in x:
        h = (layer.weight @ h + row @ layer.weight.T + layer.bias).tanh()
    return h


def autocast(x, layer):
    with cp.autocast("cpu"):
        return layer(x.detach()).detach().float() + layer(x.detach()).dtype.itemsize + x


IN_ONE_GO = [
    accumulating,
    changing_an_operand_later,
    without_gradients,
    recurrent,
    autocast,
    lambda x, layer: {"a": [layer(x), 3], "b": (layer(x).argmax(1), None)},
    lambda x, layer: F.dropout(layer(x), 0.5),
    lambda x, layer: F.cross_entropy(layer(x), cp.arange(len(x)) % 4),
    lambda x, layer: F.layer_norm(layer(x), (4,), layer.bias).softmax(-1).max(0)[0],
    lambda x, layer: layer(x).T.contiguous()[1:, ::2] * -0.0 + layer(x)[:1].expand(3, 4)[:, :1],
    lambda x, layer: cp.stack(layer(x).unbind()).mean(0) / len(x),
    lambda x, layer: x @ (layer.weight * 2).exp() + layer.weight[len(x) % 4] + (layer.weight + 1)[len(x) % 3],
    lambda x, layer: (lambda h: h[:, :3].sum() + h[:, 1:].sum() + (h @ h.T).sum())(layer(x)),
    lambda x, layer: checkpoint(lambda y: layer(y).tanh().tanh(), x, use_reentrant=False),
    lambda x, layer: cp.compile(layer)(x),
    lambda x, layer: F.conv1d(x.T, layer.weight[..., None]).cumsum(1),
    lambda x, layer: layer(x[:0]).sum() + layer(x).sort(1)[0],
]
STEP_BY_STEP = [
    writing_through_a_view,
    writing_to_what_was_viewed,
    branching,
    filling_rows,
    hooked,
    lambda x, layer: sum(cp.fold(layer)(x)),
    lambda x, layer: Doubled.apply(layer(x)),
    lambda x, layer: cp.vmap(layer)(layer(x)),
    lambda x, layer: (lambda h: h[h > 0].sum() + h)(layer(x)),
    lambda x, layer: cp.autograd.grad(layer(x).tanh().sum(), x, create_graph=True),
    lambda x, layer: copy.deepcopy(layer(x).detach()) + layer(x).unsqueeze_(0),
]


@pytest.fixture
def sequences():
    return [cp.randn(length, 4, requires_grad=True) for length in (3, 1, 3, 2) * 5]


@pytest.mark.parametrize("function", IN_ONE_GO + STEP_BY_STEP)
def test_values_and_gradients_are_the_loops(function, sequences, flushes):
    layer = nn.Linear(4, 4)
    assert_as_the_loop(lambda x: function(x, layer), sequences, [*layer.parameters(), *sequences])
    assert len(flushes) == 1 or function in STEP_BY_STEP


def test_second_derivatives(sequences):
    layer = nn.Linear(4, 4)
    function = lambda x: cp.mul(*recurrent(x, layer).chunk(2))  # noqa: E731
    assert_as_the_loop(function, sequences, [*layer.parameters(), *sequences], order=2)


def test_a_weight_that_changes_on_the_way(sequences):
    def run(way):
        weight = nn.Parameter(cp.eye(4), requires_grad=False)
        return way(lambda x: (x @ weight, weight.add_(1))[0])(sequences)

    cp.testing.assert_close(run(cp.fold), run(looped))


def test_a_whole_step_under_compile(sequences):
    def train(way, wrap):
        cp.manual_seed(0)
        cell = nn.GRUCell(4, 4)
        optimizer = cp.optim.SGD(cell.parameters(), 0.1)

        def last_state(x, h=None):
            for row in x:
                h = cell(row, h)
            return h

        def step(examples):
            optimizer.zero_grad()
            cp.stack(way(last_state)([x.detach() * 2 for x in examples])).square().mean().backward()
            optimizer.step()

        step = wrap(step)
        for _ in range(4):
            step(sequences)
        return list(cell.parameters())

    cp.testing.assert_close(train(cp.fold, cp.compile), train(looped, lambda step: step))


def test_errors_come_out_and_leave_nothing_behind(sequences):
    layer, kept = nn.Linear(4, 4), []
    with pytest.raises(RuntimeError, match="must end with the same number"):
        cp.fold(lambda x: kept.append(layer(x)) or layer(x[:, :2]))(sequences)
    with pytest.raises(RuntimeError, match="never computed, because a folded function failed"):
        kept[0].tolist()
    with pytest.raises(IndexError, match="index 9"):
        cp.fold(lambda word: F.embedding(cp.tensor(word), layer.weight))([1, 9])
    with pytest.raises(ValueError, match=r"different numbers of examples: \[2, 1\]"):
        cp.fold(cp.add)([1, 2], [3])
    assert cp.fold(lambda x: kept.append(layer(x)))(sequences[:1]) == [None] and cp.fold(layer)([]) == []
    cp.testing.assert_close(kept[-1], layer(sequences[0]))


@pytest.mark.parametrize("binary", [True, False])
def test_a_users_tree_lstm_has_the_gradients_of_pytorchs_loop(binary, flushes):
    random.seed(0)
    forest = [BENCHMARK.random_tree(random.randint(1, 12), 2 if binary else 4) for _ in range(256)]
    ours, theirs = (BENCHMARK.written_by_a_user(lib, 8, binary) for lib in (cp, torch))
    ours.load_state_dict({key: cp.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    for lib, states in ((cp, cp.fold(ours.encode)(forest)), (torch, map(theirs.encode, forest))):
        lib.stack([h for h, _ in states]).square().sum().backward()
    for found, expected in zip(ours.parameters(), theirs.parameters()):
        np.testing.assert_allclose(found.grad.numpy(), expected.grad.numpy(), rtol=1e-3, atol=1e-4)
    assert len(flushes) == 1 and flushes[0] < 400


@pytest.mark.parametrize("binary", [True, False])
def test_our_tree_lstm_folds_and_agrees_with_its_own_step(binary):
    model, vector = TreeLSTM(3, 4, vocab_size=9, binary=binary), cp.randn(3, requires_grad=True)
    forest = [5, (1, vector), Tree(2, [(3, 4), Tree(vector)]), ((1, 2), (3, 4) if binary else (3, 4, 5))]

    def by_steps(tree):
        value, children = tree if type(tree) is Tree else (None, tree) if type(tree) is tuple else (tree, ())
        x = cp.zeros(3) if value is None else value if value is vector else model.embedding.weight[value]
        below = [by_steps(child) for child in children] or [(cp.zeros(4), cp.zeros(4))] * 2
        return tuple(state[0] for state in model(x[None], *(cp.stack(part)[None] for part in zip(*below))))

    assert_as_the_loop(by_steps, forest, [*model.parameters(), vector], transform=lambda _: cp.fold(model.encode))
    with pytest.raises(ValueError, match="a node has 0 children and no value"):
        model.encode((1, ()))
