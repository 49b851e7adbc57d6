"""Running code that was written for the CPU on a GPU."""

import functools
import inspect
import os
import types

import coldpress

STANDIN = "COLDPRESS_TESTS_STANDIN"  # set, the tests in `gpu/` run on the stand-in for CUDA, and on nothing else
uses_standin = bool(os.environ.get(STANDIN))


class OnDevice:
    """Coldpress, always given this device. The default stays the CPU, which shows up an op that forgets its own."""

    def __init__(self, device, module=coldpress):
        self._device, self._module = device, module

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if isinstance(found, types.ModuleType):
            return OnDevice(self._device, found)
        if name == "from_numpy":
            return lambda array: found(array).to(self._device)
        if inspect.isfunction(found) and (name.endswith("_window") or self._takes_device(found)):
            return functools.partial(found, device=self._device)
        return found

    def _takes_device(self, function):
        return "device" in inspect.signature(function).parameters or self._module.__name__.endswith("windows")


def assert_close(got, expected, tolerance=1e-4):
    """Relative to the largest value."""
    for a, b in zip(got, expected, strict=True):
        a, b = a.detach().cpu(), b.detach().cpu()
        scale = float(b.abs().nan_to_num(0, 0, 0).max()) if b.numel() and b.is_floating_point() else 0
        coldpress.testing.assert_close(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)


def check_against_cpu(device, function, *inputs, tolerance=1e-4):
    """Its results, and the gradients of a weighted sum of them."""

    def results(place):
        leaves = [x.detach().to(place).requires_grad_(x.is_floating_point()) for x in inputs]
        coldpress.manual_seed(1)
        found = function(*leaves)
        outputs = list(found) if isinstance(found, tuple) else [found]
        assert all(x.device == coldpress.empty(0, device=place).device for x in outputs)
        live = [x for x in outputs if x.requires_grad]
        if live:
            coldpress.autograd.backward(live, [coldpress.randn(x.shape).to(x) for x in live])
        return outputs + [x.grad for x in leaves if x.grad is not None]

    assert_close(results(device), results("cpu"), tolerance)
