"""PyTorch's own database of optimizers, their settings and their errors, run against ours."""

import warnings

import numpy as np
import pytest
import torch

import coldpress

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning")]
NAMES = [name for name in coldpress.optim.__all__ if name[0].isupper() and name not in ("Optimizer", "SparseAdam")]
# PyTorch's own kernels cannot take these settings. Ours can, so they are no errors.
ACCEPTED = ("Tensor is not supported for capturable=False", "either both floats or both Tensors")


@pytest.fixture(scope="module")
def database():
    from torch.testing._internal import common_optimizers

    assert {info.name for info in common_optimizers.optim_db} == {*NAMES, "SparseAdam"}
    return common_optimizers


def entry(database, name):
    return next(info for info in database.optim_db if info.name == name)


def ours(value, made=None):
    made = {} if made is None else made
    if isinstance(value, torch.Tensor):
        if value not in made:
            made[value] = coldpress.tensor(value.detach().numpy(), requires_grad=value.requires_grad)
            made[value].grad = ours(value.grad)
        return made[value]
    if isinstance(value, dict):
        return {key: ours(item, made) for key, item in value.items()}
    return type(value)(ours(item, made) for item in value) if isinstance(value, (list, tuple)) else value


def trained(T, name, options, dtype):
    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in ((5, 3), (3, 4), (3, 4))]
    *parameters, goal = (T.tensor((x if dtype == "complex128" else x.real).astype(dtype)) for x in values)
    optimizer = getattr(T.optim, name)([x.requires_grad_() for x in parameters], **options)

    def closure():
        optimizer.zero_grad()
        loss = (parameters[0] @ (parameters[1] - goal)).abs().square().mean() + parameters[0].abs().square().sum()
        loss.backward()
        return loss.detach()

    for _ in range(2 if name == "LBFGS" else 7):
        optimizer.step(closure)
    states = {} if name == "LBFGS" else optimizer.state[parameters[0]]
    return {key: value.tolist() for key, value in [*enumerate(parameters), *states.items()]}


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("name", NAMES)
def test_every_setting_gives_pytorchs_parameters_and_state(database, name, dtype):
    info = entry(database, name)
    if dtype == "complex128" and not info.supports_complex:
        pytest.skip("PyTorch refuses complex parameters too")
    tolerance = (
        2e-3 if name == "Muon" or (name, dtype) == ("LBFGS", "float32") else 1e-4 if dtype == "float32" else 1e-6
    )
    for case in database._get_optim_inputs_including_global_cliquey_kwargs(
        "cpu", torch.float32, info, ("differentiable",)
    ):
        plain = {**case.kwargs, **{key: False for key in ("foreach", "fused") if key in case.kwargs}}
        found, expected = trained(coldpress, name, ours(case.kwargs), dtype), trained(torch, name, plain, dtype)
        assert found.keys() == expected.keys()
        for key, value in expected.items():
            np.testing.assert_allclose(found[key], value, tolerance, tolerance, err_msg=f"{case.desc}: {key}")


@pytest.mark.parametrize("name", NAMES)
def test_every_error_has_pytorchs_type(database, name):
    for case in entry(database, name).optim_error_inputs_func(device="cpu", dtype=torch.float32):
        given = case.optimizer_error_input
        if any(phrase in case.error_regex for phrase in ACCEPTED):
            continue
        params = [coldpress.ones(2, 2, requires_grad=True)] if given.params is None else ours(given.params)
        with warnings.catch_warnings(action="error"), pytest.raises(case.error_type):
            getattr(coldpress.optim, name)(params, **ours(given.kwargs)).step()
