import inspect
import io

import numpy as np
import pytest
import torch

import coldpress

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, since no optimizer steps here
SIMPLE = [
    *("StepLR(o, 2, 0.5)", "MultiStepLR(o, [0, 1, 4, 4])", "ExponentialLR(o, 0.9)", "CosineAnnealingLR(o, 4, 0.01)"),
    *("LambdaLR(o, lambda e: 1 / (1 + e))", "MultiplicativeLR(o, [lambda e: 0.9, lambda e: 1 + 1 / (e + 1)])"),
    *("ConstantLR(o, 0.5, 7)", "LinearLR(o, 0.2, 0.9, 8)", "LinearLR(o, 1.0, 0.0, 3)", "PolynomialLR(o, 9, 2)"),
    *("CosineAnnealingWarmRestarts(o, 3)", "CosineAnnealingWarmRestarts(o, 2, 2, 0.01)"),
    *("CyclicLR(o, 0.01, [0.1, 0.2], 2, 3, 'triangular2')", "CyclicLR(o, 0.01, 1, 2, mode='exp_range', gamma=0.9)"),
    "CyclicLR(o, 0.01, 1, 3, scale_fn=lambda x: 1 / x, cycle_momentum=False)",
    *("OneCycleLR(o, [1, 2], 14)", "OneCycleLR(o, 1, None, 7, 2, 0.25, 'linear', three_phase=True)"),
    *("SWALR(o, 0.01, 4)", "SWALR(o, [0.01, 0.5], 3, 'linear')", "SWALR(o, 0.01, 0)"),
]
OTHERS = [
    "SequentialLR(o, [LinearLR(o, 0.1, 1, 3), CosineAnnealingLR(o, 4), ExponentialLR(o, 0.5)], [3, 8])",
    "SequentialLR(o, [ConstantLR(o, 0.1, 2), CosineAnnealingWarmRestarts(o, 4)], [2])",
    "ChainedScheduler([ConstantLR(o, 0.1, 2), CosineAnnealingLR(o, 4), StepLR(o, 3)])",
    "ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=[0.001, 0])",
    "ReduceLROnPlateau(o, 'max', 0.5, 0, 0.5, 'abs')",
]


def optimizer_of(T, name="SGD", lr=0.1):
    groups = [{"params": T.ones(1, requires_grad=True)}, {"params": T.ones(1, requires_grad=True), "lr": 0.3}]
    return getattr(T.optim, name)(groups, lr)


def schedule_of(T, code, optimizer):
    return eval(code, {**vars(T.optim.lr_scheduler), "SWALR": T.optim.swa_utils.SWALR, "o": optimizer})


def followed(schedule, epochs):
    values = []
    for epoch in epochs:
        groups = schedule.optimizer.param_groups
        momentums = [group["betas"][0] if "betas" in group else group["momentum"] for group in groups]
        values.append([*map(float, schedule.get_last_lr()), *(float(group["lr"]) for group in groups), *momentums])
        schedule.step(*[abs(epoch - 3)] * hasattr(schedule, "patience"))
    return values


@pytest.mark.parametrize("code", SIMPLE + OTHERS)
@pytest.mark.parametrize(("first", "second"), [(coldpress, torch), (torch, coldpress)], ids=["to", "from"])
def test_rates_are_pytorchs_and_state_crosses_half_way(code, first, second):
    name = "Adam" if len(code) % 2 else "SGD"
    before, buffer = schedule_of(first, code, optimizer_of(first, name)), io.BytesIO()
    values = followed(before, range(5))
    first.save([before.optimizer.state_dict(), before.state_dict()], buffer)
    after = schedule_of(second, code, optimizer_of(second, name))
    for part, state in zip((after.optimizer, after), second.load(io.BytesIO(buffer.getvalue()), weights_only=True)):
        part.load_state_dict(state)
    expected = followed(schedule_of(torch, code, optimizer_of(torch, name)), range(13))
    np.testing.assert_allclose(values + followed(after, range(5, 13)), expected, 1e-10, 1e-15)


@pytest.mark.parametrize("code", SIMPLE)
def test_resuming_by_last_epoch_jumping_and_tensor_rates(code):
    def values(T):
        schedule = schedule_of(T, code, optimizer_of(T, lr=T.tensor(0.1, dtype=T.float64)))
        found = followed(schedule, range(3))
        found += followed(schedule := schedule_of(T, f"{code[:-1]}, last_epoch=2)", schedule.optimizer), range(4))
        schedule.step(6.5 if "Restarts" in code else 6)
        return found + followed(schedule, range(2))

    np.testing.assert_allclose(values(coldpress), values(torch), 1e-10, 1e-15)


@pytest.mark.parametrize("name", coldpress.optim.lr_scheduler.__all__)
def test_signatures_are_pytorchs(name):
    def described(T):
        return [(p.name, p.default) for p in inspect.signature(getattr(T.optim.lr_scheduler, name)).parameters.values()]

    assert described(coldpress) == described(torch)


@pytest.mark.parametrize(
    "code",
    [
        *("StepLR(None, 1)", "StepLR(o, 1, last_epoch=3)", "LambdaLR(o, [abs])", "LinearLR(o, 0)", "OneCycleLR(o, 1)"),
        *("SequentialLR(o, [StepLR(o, 1)], [1])", "ChainedScheduler([ReduceLROnPlateau(o)])", "SWALR(o, 1, -1)"),
        *("ReduceLROnPlateau(o, 'up')", "CyclicLR(o, 0, 1, mode='x')", "CosineAnnealingWarmRestarts(o, 0)"),
        "[s.step() for s in [OneCycleLR(o, 1, 9)] * 10]",
    ],
)
def test_mistakes_raise_what_pytorch_raises(code):
    with pytest.raises(Exception) as theirs:
        schedule_of(torch, code, optimizer_of(torch))
    with pytest.raises(theirs.type):
        schedule_of(coldpress, code, optimizer_of(coldpress))


@pytest.mark.parametrize(
    "options", ["", "multi_avg_fn=get_ema_multi_avg_fn(0.7)", "avg_fn=get_ema_avg_fn(0.6), use_buffers=True"]
)
def test_averaged_models(options):
    def states(T):
        rng, model = np.random.default_rng(0), T.nn.Sequential(T.nn.Linear(2, 3), T.nn.BatchNorm1d(3))
        averaged = eval(f"AveragedModel(model, {options})", {**vars(T.optim.swa_utils), "model": model})
        batches = [T.tensor(rng.normal(size=(4, 2)).astype("f4")) for _ in range(3)]
        for batch in batches:
            for parameter in model.parameters():
                parameter.data.copy_(T.tensor(rng.normal(size=parameter.shape)))
            model(batch)
            averaged.update_parameters(model)
        found = {name: value.tolist() for name, value in averaged.state_dict().items()}
        T.optim.swa_utils.update_bn([(batch, None) for batch in batches], averaged.eval())
        return {**found, "output": averaged(batches[0]).tolist(), "momentum": averaged.module[1].momentum}

    ours, theirs = states(coldpress), states(torch)
    assert list(ours) == list(theirs)
    for name, value in theirs.items():
        np.testing.assert_allclose(ours[name], value, 1e-4, 1e-5, err_msg=name)


def test_update_bn_finds_every_kind_of_batch_norm():
    norm = coldpress.nn.SyncBatchNorm(1)
    coldpress.optim.swa_utils.update_bn([coldpress.tensor([[1.0], [3.0]])], norm)
    assert (norm.running_mean.item(), norm.running_var.item()) == (2, 2)
