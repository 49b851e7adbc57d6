import numpy as np
import pytest
import torch

import coldpress

RNG = np.random.default_rng(0)
ARRAYS = [
    *(
        RNG.normal(size=shape).astype("f4")
        for shape in [(), (3,), (30,), (2, 3, 2), (2000,), (40, 50), (11, 11, 11), (0,), (2, 0)]
    ),
    *(
        np.array(values, "f4")
        for values in ([1, 20, -300], [1e-6, 1], [1e9, 1], [np.nan, -np.inf, 1.5], [np.nan, 2], [0, 0], [0.5, 0])
    ),
    *(np.arange(-5, 25).reshape(2, 15).astype(dtype) for dtype in ("i8", "i4", "u1", "?", "f8", "f2")),
    np.zeros((0, 2), "i8"),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_tensors_print_as_in_pytorch(array):
    assert repr(coldpress.tensor(array)) == repr(torch.tensor(array)).replace("torch.", "coldpress.")


def test_notes_formats_and_options():
    x = coldpress.tensor([1.5, 2.25], requires_grad=True)
    assert str(x) == "tensor([1.5000, 2.2500], requires_grad=True)"
    assert str(x * 2) == "tensor([3.0000, 4.5000], grad_fn=<MulBackward0>)"
    assert (f"{x.sum():.1f}", str(x.shape), str(x.device)) == ("3.8", "coldpress.Size([2])", "cpu")
    try:
        coldpress.set_printoptions(precision=1)
        assert str(x.detach()) == "tensor([1.5, 2.2])"
    finally:
        coldpress.set_printoptions(profile="default")
