"""Running a record in either framework, and comparing the results."""

import zlib

import numpy as np

TOLERANCE = {"float64": 1e-11, "float32": 2e-5, "float16": 1e-2, "bfloat16": 8e-2}
EXTREMES = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, -2.5, 2.0, 90.0, -1e-30, 3e38])


def drawn(record, dtype, extremes=False):
    rng = np.random.default_rng(zlib.crc32(record.name.encode()))
    for sample in record.samples:
        arrays = [data.draw(rng, dtype) for data in sample]
        if extremes:
            arrays = [np.asarray(rng.choice(EXTREMES, a.shape)) for a in arrays]
        yield list(zip(sample, arrays))


def tensors(T, sample, dtype, strided=False, learn=True):
    """With `strided`, each lies in reverse order of dimensions, with gaps, past the start of its storage."""
    result = []
    for data, array in sample:
        x = T.tensor(array).to(getattr(T, data.dtype or dtype))
        if strided:
            room = x.new_zeros([2 * size + 1 for size in reversed(x.shape)] or [3])
            view = room[(slice(1, None, 2),) * x.ndim].permute(*reversed(range(x.ndim))) if x.ndim else room[1]
            x = view.copy_(x).detach()
        result.append(x.requires_grad_(learn and data.learns and x.is_floating_point()))
    return result


def flattened(value):
    return [leaf for item in value for leaf in flattened(item)] if isinstance(value, (list, tuple)) else [value]


def weighted_sum(T, outputs):
    rng = np.random.default_rng(0)
    return sum((out.double() * T.tensor(rng.uniform(0.5, 1.5, tuple(out.shape)))).sum() for out in outputs)


def results(T, record, inputs):
    """The outputs, and then the gradients of a weighted sum of them."""
    outputs = flattened(record.call(T, *inputs))
    if live := [out for out in outputs if out.requires_grad]:
        weighted_sum(T, live).backward()
    return outputs + [T.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.requires_grad]


def assert_agree(got, expected, tolerance, like=None):
    assert len(got) == len(expected)
    for number, (a, b, typed) in enumerate(zip(got, expected, like or expected)):
        assert (str(a.dtype).split(".")[1], tuple(a.shape)) == (str(typed.dtype).split(".")[1], tuple(b.shape)), number
        a, b = (np.array(x.detach().cpu().resolve_neg().double().numpy()) for x in (a, b))
        slack = max(tolerance, TOLERANCE.get(str(typed.dtype).split(".")[1], 0))
        scale = np.abs(b[np.abs(b) < 1e30]).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=slack, atol=slack * scale, err_msg=f"result {number}")
