import copy
import inspect
import io

import numpy as np
import pytest
import torch

import coldpress

OPTIMIZERS = [
    *("SGD(groups, 0.1)", "SGD(groups, 0.1, 0.9, 0.3, 0.01)", "SGD(groups, 0.1, 0.9, nesterov=True, maximize=True)"),
    *("Adam(groups, 0.1)", "Adam(groups, 0.1, (0.3, 0.5), 1e-3, 0.1, True)", "AdamW(groups, 0.1, maximize=True)"),
    *("Adamax(groups, 0.1, weight_decay=0.1)", "NAdam(groups, 0.1, (0.8, 0.9), 1e-3, 0.1, 0.1, True)"),
    *("RAdam(groups, 0.1, weight_decay=0.1)", "Adagrad(groups, 0.1, 0.1, 0.1, 0.5)", "Adadelta(groups, 1, 0.8, 1e-3)"),
    *("RMSprop(groups)", "RMSprop(groups, momentum=0.5, centered=True)", "RMSprop(groups, centered=True)"),
    *("Rprop(groups, 0.5, step_sizes=(0.02, 0.7))", "ASGD(groups, 0.1, 0.1, t0=3, weight_decay=0.1)"),
    *("Adafactor(groups, 0.5, weight_decay=0.1, maximize=True)",),
]
NAMES = [name for name in coldpress.optim.__all__ if name[0].isupper() and name not in ("Optimizer", "SparseAdam")]


def crossed(value, source, target):
    buffer = io.BytesIO()
    source.save(value, buffer)
    return target.load(io.BytesIO(buffer.getvalue()), weights_only=True)


def trajectory(T, code, wrap=lambda function: function, through=None):
    """Half-way, the optimizer is rebuilt from its state dict, which may have been loaded by the other framework's."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in ((19, 3), (), (2,))]
    first, second, unused = parameters = [T.tensor(array, requires_grad=True) for array in arrays]

    def build(M, first, second, unused):
        return eval(code, {**vars(M.optim), "groups": [{"params": [first, unused]}, {"params": second, "lr": 0.03}]})

    optimizer, values = build(T, *parameters), []

    @wrap
    def step():
        optimizer.zero_grad(set_to_none=len(values) < 8)
        (first.sin() * second).sum().backward()
        optimizer.step()

    for number in range(10):
        step()
        for group in optimizer.param_groups:
            group["lr"] *= 0.9
        values.append([*first.flatten().tolist(), second.item(), *unused.tolist()])
        if number == 4:
            state, optimizer = optimizer.state_dict(), build(T, *parameters)
            if through:
                other = build(through, *(through.tensor(array, requires_grad=True) for array in arrays))
                other.load_state_dict(crossed(state, T, through))
                state = crossed(other.state_dict(), through, T)
            optimizer.load_state_dict(state)
    return values


def tolerance(code):
    return 1e-6 if code.startswith(("NAdam", "ASGD")) else 1e-10  # they keep numbers in float32


@pytest.mark.parametrize("code", OPTIMIZERS)
def test_steps_follow_pytorchs_eagerly_and_compiled(code, planned, guarded):
    eager = trajectory(coldpress, code)
    np.testing.assert_allclose(eager, trajectory(torch, code), tolerance(code), tolerance(code))
    assert trajectory(coldpress, code, coldpress.compile) == eager
    assert planned["plan runs"] == 10 and planned["plans"] <= 4  # the first step, the rest, and two ways to zero


@pytest.mark.parametrize(
    "code",
    [code if number < 6 else pytest.param(code, marks=pytest.mark.full) for number, code in enumerate(OPTIMIZERS)],
)
def test_steps_at_each_vector_width(code, guarded, each_target):
    np.testing.assert_allclose(trajectory(coldpress, code), trajectory(torch, code), tolerance(code), tolerance(code))


@pytest.mark.parametrize("code", OPTIMIZERS)
def test_state_crosses_to_pytorch_and_back(code):
    assert trajectory(coldpress, code, through=torch) == trajectory(coldpress, code)
    assert trajectory(torch, code, through=coldpress) == trajectory(torch, code)


@pytest.mark.parametrize("name", NAMES)
def test_signatures_settings_and_state_are_pytorchs(name):
    def described(T):
        kind, weight = getattr(T.optim, name), T.ones(2, 3, requires_grad=True)
        optimizer = kind([("weight", weight)])
        optimizer.step(lambda: (loss := weight.sin().sum()).backward() or loss.detach())
        state = {key: getattr(value, "shape", ()) for key, value in optimizer.state[weight].items() if key != "al"}
        signature = [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]
        return signature, state, optimizer.state_dict()["param_groups"], repr(copy.deepcopy(optimizer))

    assert described(coldpress) == described(torch)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
@pytest.mark.parametrize("options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}])
def test_muon(shape, options, planned):
    def final(T, wrap=lambda function: function):
        rng, weight = np.random.default_rng(0), T.zeros(shape, requires_grad=True)
        step = wrap(T.optim.Muon([weight], 0.1, **options).step)
        for _ in range(4):
            weight.grad = T.tensor(rng.normal(size=shape).astype("f4"))
            step()
        return weight.tolist()

    np.testing.assert_allclose(final(coldpress), final(torch), atol=5e-3)
    np.testing.assert_allclose(final(coldpress, coldpress.compile), final(coldpress), atol=5e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.05, "max_iter": 3},
        {"line_search_fn": "strong_wolfe", "max_iter": 5, "history_size": 2},
        {"line_search_fn": "strong_wolfe", "lr": 1e-3, "max_iter": 4, "max_eval": 20},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_iter": 2, "max_eval": 3},
    ],
)
def test_lbfgs_visits_the_points_that_pytorchs_does(options):
    def visited(T):
        x, y = (T.tensor(start, dtype=T.float64, requires_grad=True) for start in ([-1.2, 0.5], [1.0, 2.0]))
        optimizer, points = T.optim.LBFGS([x, y], **options), []

        def rosenbrock():
            optimizer.zero_grad()
            loss = ((1 - x) ** 2 + 100 * (y - x * x) ** 2).sum()
            loss.backward()
            points.append([*x.tolist(), *y.tolist()])
            return loss.detach()

        for _ in range(4):
            points.append([optimizer.step(rosenbrock).item()] * 4)
            optimizer.load_state_dict(optimizer.state_dict())
        return points

    np.testing.assert_allclose(visited(coldpress), visited(torch), 1e-6)


@pytest.mark.parametrize("name", ["SGD", "Adam", "Rprop", "Adagrad", "LBFGS"])
def test_complex_parameters(name):
    def final(T):
        z = T.tensor([1 + 2j, -0.5j], requires_grad=True)
        optimizer = getattr(T.optim, name)([z], 0.01)
        for _ in range(2):
            optimizer.step(
                lambda: optimizer.zero_grad() or (loss := (z - 1).abs().square().sum()).backward() or loss.detach()
            )
        return z.tolist()

    np.testing.assert_allclose(final(coldpress), final(torch), 1e-3)


@pytest.mark.parametrize(
    "code", ["SGD(p, lr, 0, 0, 0.1, **on)", "AdamW(p, lr, amsgrad=True, **on)", "RMSprop(p, 0.1, **on)"]
)
def test_a_differentiable_step_has_gradients(code):
    def gradients(T):
        start, grad, lr = (T.tensor(x, dtype=T.float64, requires_grad=True) for x in ([1.0, -2.0], [0.5, 3.0], 0.1))
        weight = start.clone()
        optimizer = eval(code, {**vars(T.optim), "p": [weight], "lr": lr, "on": {"differentiable": True}})
        weight.grad = grad * start
        optimizer.step()
        found = T.autograd.grad((weight * weight).sum(), [start, grad, lr][: 2 + ("lr" in code)])
        return np.concatenate([np.ravel(x.tolist()) for x in found])

    np.testing.assert_allclose(gradients(coldpress), gradients(torch), 1e-4, 1e-12)


def test_a_subclass_and_its_hooks_behave_as_in_pytorch():
    def log(T):
        events = []

        class Halving(T.optim.Optimizer):
            def __setstate__(self, state):
                super().__setstate__(state)
                events.append("setstate")

            def step(self, scale=1):
                events.append(scale)
                self.state["calls"] = self.state.get("calls", 0) + 1

        optimizer = Halving([T.ones(1, requires_grad=True)], {})
        optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"scale": 0.5}))
        optimizer.register_state_dict_pre_hook(lambda _: events.append("second"))
        optimizer.register_state_dict_pre_hook(lambda _: events.append("first"), prepend=True)
        optimizer.register_state_dict_post_hook(lambda _, state: {**state, "extra": 1})
        optimizer.register_load_state_dict_pre_hook(lambda _, state: events.append(state["extra"]))
        optimizer.register_load_state_dict_post_hook(lambda _: events.append("loaded"))
        with optimizer.register_step_post_hook(lambda *_: events.append("stepped")):
            optimizer.step()
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        return events, optimizer.state["calls"]

    assert log(coldpress) == log(torch)


def test_hooks_for_all_optimizers_run_once_for_each_step():
    class Wrapped(coldpress.optim.Adam):
        def step(self):
            super().step()

    seen, optimizer = [], Wrapped([coldpress.ones(1, requires_grad=True)])
    with coldpress.optim.optimizer.register_optimizer_step_post_hook(lambda which, *_: seen.append(which)):
        optimizer.step()
    optimizer.step()
    assert seen == [optimizer]


@pytest.mark.parametrize(
    "code",
    [
        *("SGD([], 0.1)", "SGD(p, -1)", "SGD(p, 0.1, nesterov=True)", "Adam(p, betas=(1, 0))", "Adam([p[0] * 2])"),
        *("Muon(p)", "LBFGS([{'params': p}, {'params': []}])", "Optimizer(p, {'lr': optimizer.required})"),
    ],
)
def test_bad_settings_are_refused(code):
    with pytest.raises(ValueError):
        eval(code, {**vars(coldpress.optim), "p": [coldpress.ones(1, requires_grad=True)]})


def test_sparse_adam_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="SparseAdam"):
        coldpress.optim.SparseAdam([coldpress.ones(1, requires_grad=True)])
