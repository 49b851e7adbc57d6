"""Half precision near its limit, scatters to nowhere, and unusual arguments, against PyTorch."""

import collections

import pytest
from support.twins import in_both

NEAR_THE_LIMIT = {
    "std": lambda T, x: x.std(),
    "addcmul": lambda T, x: T.addcmul(x, x, x, value=2**-10),
    "addcmul_": lambda T, x: x.clone().addcmul_(x, x, value=2**-10),
    "addcdiv": lambda T, x: T.addcdiv(x, x, 1 / x, value=2**-10),
    "addmm": lambda T, x: T.addmm(x, x, x, alpha=2**-10),
    "addmv": lambda T, x: T.addmv(x[0], x, x[0], alpha=2**-10),
    "baddbmm": lambda T, x: T.baddbmm(x[None], x[None], x[None], alpha=2**-10),
}


@pytest.mark.parametrize("name", NEAR_THE_LIMIT)
@in_both
def test_half_precision_overflows_only_if_the_result_does(T, name):
    result = NEAR_THE_LIMIT[name](T, T.tensor([[512, -512], [1024, 256]], dtype=T.float16))
    assert result.isfinite().all()
    return result


@pytest.mark.parametrize("name", ["scatter", "scatter_add", "scatter_reduce"])
@in_both
def test_a_scatter_to_nowhere_stays_on_the_tape(T, name):
    source = T.ones(0, 2, requires_grad=True)
    result = getattr(T.ones(1, 2), name)(0, T.zeros(0, 2).long(), source, *["amax"] * (name == "scatter_reduce"))
    result.sum().backward()
    return result, source.grad


@in_both
def test_a_tensor_from_any_sequence(T):
    return T.tensor(collections.deque([collections.deque([1.0, 2]), range(2)]))


@in_both
def test_a_bound_may_exceed_the_inputs_dtype_if_the_results_holds_it(T):
    x = T.tensor([1, 200], dtype=T.uint8)
    return x.clamp(1.5, 300), x.clamp(2, 255), (x > 1).clamp(max=300)


@in_both
def test_a_negative_zero_is_kept_as_a_filler(T):
    padded, replaced = T.nn.functional.pad(T.ones(1), (1, 1), value=-0.0), (T.zeros(1) / 0).nan_to_num(-0.0)
    return padded.signbit().tolist(), replaced.signbit().tolist()


@in_both
def test_complex_lerp_in_place(T):
    start, weight = T.tensor([1j, 2], requires_grad=True), T.tensor([0.5j, 0.25], requires_grad=True)
    result = start.clone().lerp_(T.tensor([2 + 0j, 3j]), weight)
    result.abs().sum().backward()
    return result, start.grad, weight.grad


@in_both
def test_frequencies_of_a_python_type(T):
    return T.fft.fftfreq(4, dtype=float)


@in_both
def test_foreach_with_a_tensor_of_scalars(T):
    ones = [T.ones(2), T.ones(3)]
    return T._foreach_addcmul(ones, ones, ones, T.tensor([2.0, 3.0]))
