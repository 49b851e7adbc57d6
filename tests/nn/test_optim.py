import numpy as np
import pytest
import torch

import coldpress

OPTIMIZERS = [
    *("SGD(groups, 0.1)", "SGD(groups, 0.1, 0.9, 0.3, 0.01)", "SGD(groups, 0.1, 0.9, nesterov=True, maximize=True)"),
    *("Adam(groups, 0.1)", "Adam(groups, 0.1, (0.3, 0.5), 1e-3, 0.1, True)", "AdamW(groups, 0.1, maximize=True)"),
]
SCHEDULES = [
    *("StepLR(optimizer, 2, 0.5)", "MultiStepLR(optimizer, [1, 4, 4])", "ExponentialLR(optimizer, 0.9)"),
    *("CosineAnnealingLR(optimizer, 4, 0.01)", "LambdaLR(optimizer, lambda epoch: 1 / (1 + epoch))"),
]


def trajectory(T, code, schedule_code, wrap=lambda function: function):
    """Half-way, the optimizer is rebuilt from its state dict."""
    rng = np.random.default_rng(0)
    first, second, unused = (T.tensor(rng.normal(size=shape), requires_grad=True) for shape in ((19, 3), (), (2,)))

    def build():
        return eval(code, {**vars(T.optim), "groups": [{"params": [first, unused]}, {"params": second, "lr": 0.03}]})

    optimizer, values = build(), []
    schedule = eval(schedule_code, {**vars(T.optim.lr_scheduler), "optimizer": optimizer})

    @wrap
    def step():
        optimizer.zero_grad(set_to_none=len(values) < 8)
        (first.sin() * second).sum().backward()
        optimizer.step()

    for number in range(10):
        step()
        schedule.step()
        values.append([*first.flatten().tolist(), second.item(), *unused.tolist(), *schedule.get_last_lr()])
        if number == 4:
            state, optimizer = optimizer.state_dict(), build()
            optimizer.load_state_dict(state)
            schedule.optimizer = optimizer
    return values


@pytest.mark.parametrize(("code", "schedule"), list(zip(OPTIMIZERS, SCHEDULES * 2)))
def test_steps_follow_pytorchs_eagerly_and_compiled(code, schedule, planned, guarded, each_target):
    eager = trajectory(coldpress, code, schedule)
    np.testing.assert_allclose(eager, trajectory(torch, code, schedule), 1e-10, 1e-12)
    assert trajectory(coldpress, code, schedule, coldpress.compile) == eager and planned["plan runs"] == 10


@pytest.mark.parametrize(
    "code", ["SGD([], 0.1)", "SGD(p, -1)", "SGD(p, 0.1, nesterov=True)", "Adam(p, betas=(1, 0))", "Adam([p[0] * 2])"]
)
def test_bad_settings_are_refused(code):
    with pytest.raises(ValueError):
        eval(code, {**vars(coldpress.optim), "p": [coldpress.ones(1, requires_grad=True)]})
