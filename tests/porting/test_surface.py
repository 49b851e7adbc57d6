"""What programs do with the interface itself: pickle it, list it, and ask it about features that are not here."""

import copy
import inspect
import operator
import pickle

import pytest
import torch

import coldpress
from coldpress import nn

NAMESPACES = ["Tensor", "fft", "func", "linalg", "nn", "nn.functional", "nn.init", "signal.windows", "special"]


@pytest.mark.parametrize("path", ["", *NAMESPACES])
def test_every_public_function_pickles_and_copies(path):
    owner = operator.attrgetter(path)(coldpress) if path else coldpress
    functions = [item for name, item in inspect.getmembers(owner, callable) if not name.startswith("_")]
    assert functions
    for function in functions:
        copies = pickle.loads(pickle.dumps(function)), copy.deepcopy(function)
        assert copies == (function, function) or inspect.ismethod(function)


def test_a_subclass_that_would_intercept_ops_is_refused_when_used():
    class Logged(coldpress.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None): ...

    x = coldpress.ones(2)
    for make in (lambda: x.as_subclass(Logged), lambda: Logged._make_subclass(Logged, x), lambda: Logged([1.0])):
        with pytest.raises(NotImplementedError, match="__torch_function__"):
            make()
    assert not coldpress.overrides.has_torch_function((x,))


def test_the_meta_device_is_refused():
    for make in (lambda: nn.Linear(1, 1, device="meta"), lambda: coldpress.ones(1).to("meta")):
        with pytest.raises(NotImplementedError, match="meta"):
            make()


def test_inference_mode_can_be_asked_for():
    def modes():
        return coldpress.is_inference_mode_enabled(), coldpress.is_grad_enabled()

    assert coldpress.inference_mode(modes)() == coldpress.inference_mode()(modes)() == (True, False)
    with coldpress.inference_mode(), coldpress.no_grad():
        assert modes() == (True, False)
    assert modes() == (False, True)


def test_typed_storages_and_capsules_share_memory():
    x = coldpress.arange(4.0)
    x[2:].storage()[0] = 7
    coldpress.from_dlpack(coldpress.utils.dlpack.to_dlpack(x))[1] = 8
    assert coldpress.empty(0).set_(x.storage()).tolist() == x.storage().tolist() == [7, 8, 2, 3]


def test_safetensors_names_a_dtype_that_it_cannot_hold(tmp_path):
    with pytest.raises(ValueError, match="'z' is complex128"):
        coldpress.safetensors.save_file({"z": coldpress.ones(1, dtype=coldpress.complex128)}, tmp_path / "z")


def test_an_exponential_family_has_its_entropy():
    rate = coldpress.tensor([0.5, 3.0])

    class Waiting(coldpress.distributions.ExponentialFamily):
        _natural_params, _mean_carrier_measure = (-rate,), 0

        def _log_normalizer(self, x):
            return -(-x).log()

    assert coldpress.allclose(Waiting(rate.shape).entropy(), 1 - rate.log())


def test_pytorch_refuses_our_tensors_by_name():
    with pytest.raises(NotImplementedError, match=r"PyTorch's relu .* `coldpress run`"):
        torch.nn.ReLU()(coldpress.ones(1))


def test_what_scripts_import_for_other_hardware():
    assert not (coldpress.xpu.is_available() or coldpress.mps.is_available() or coldpress.cuda.max_memory_allocated())
