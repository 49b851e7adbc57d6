"""Complex tensors, and Fourier transforms."""

import itertools

import pytest
import torch
from support.twins import assert_same_as_pytorch, doubles

import coldpress

FUNCTIONS = [
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "rsqrt",
    "sin",
    "cos",
    "tan",
    "tanh",
    "sinh",
    "cosh",
    "asin",
    "acos",
    "atan",
    "asinh",
    "acosh",
    "atanh",
    "sigmoid",
    "reciprocal",
    "neg",
    "square",
    "abs",
    "angle",
    "sgn",
    "conj",
    "real",
    "imag",
    "sum",
    "mean",
    "prod",
    "var",
    "std",
    "norm",
    "view_as_real",
    "adjoint",
    "trace",
]
PROGRAMS = {
    **{name: lambda T, z, x, name=name: getattr(T, name)(z) for name in FUNCTIONS},
    "arithmetic": lambda T, z, x: [z + x, x - z, z * z.flip(0), z / (z + 1j), x / z, z * 2.5, x * (1 - 2j), 1j / z],
    "powers": lambda T, z, x: [z**2, z**-1, z**0.3, z**x, z**z, x.abs() ** 1j, 2**z, z**0],
    "products": lambda T, z, x: [z @ z.mH, z[0] @ z.T, T.einsum("ij,kj->ik", z, z), T.vdot(z[0], z[1])],
    "moves": lambda T, z, x: [
        T.cat([z, x]),
        T.stack([z, z]),
        z[[2, 0, 2]],
        T.where(x > 0, z, 1j),
        z.cumsum(1),
        z.t().clone(),
    ],
    "parts": lambda T, z, x: [
        T.complex(x, z.imag),
        T.polar(x.abs(), z.real),
        T.view_as_complex(x[:, :2].clone()),
        x.to(z.dtype),
    ],
    "tests": lambda T, z, x: [
        z == z.conj(),
        z != 0,
        z.isnan(),
        (z / 0).isinf(),
        z.isfinite(),
        z.isreal(),
        z.isclose(z),
        z.any(),
    ],
}


def with_gradients(T, function, dtype):
    z, x = (
        doubles(T, 3, 19, learns=True, dtype=dtype),
        doubles(T, 3, 19, seed=1, learns=True, dtype={"complex64": "float32"}.get(dtype, "float64")),
    )
    results = coldpress._base.trees.leaves(function(T, z, x))
    if live := [y for y in results if y.requires_grad]:
        sum((y * doubles(T, *y.shape, seed=2, dtype=dtype)).real.sum() for y in live).backward()
    return results, z.grad, x.grad


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(name, guarded):
    assert_same_as_pytorch(lambda T: with_gradients(T, PROGRAMS[name], "complex128"))


@pytest.mark.parametrize("name", ["arithmetic", "products", "moves", "parts", "abs"])
def test_single_precision_compiled(name, planned):
    run = {coldpress: coldpress.compile(with_gradients), torch: with_gradients}
    assert_same_as_pytorch(lambda T: run[T](T, PROGRAMS[name], "complex64"), 1e-3)


def test_writes_through_the_parts():
    def writes(T, z, x):
        h = z * 2
        early = h.imag
        h.real[1] = x[0]
        h[2] *= 1j
        pairs = T.stack([x, x * x], -1)
        T.view_as_complex(pairs)[0] = z[1]
        return h, early * 1, pairs

    assert_same_as_pytorch(lambda T: with_gradients(T, writes, "complex128"))


def test_promotion_construction_and_printing():
    def program(T):
        kinds = [
            T.ones(shape, dtype=getattr(T, name))
            for name in ("int64", "float32", "float64", "complex64", "complex128")
            for shape in ((), (2,))
        ]
        z = T.tensor([[1 + 2j, -3.5], [0.25j, 10 - 1j]])
        made = [
            T.full((2,), 1j),
            T.tensor(2j),
            T.zeros(2, dtype=T.cdouble).fill_(1 - 1j),
            T.eye(2, dtype=T.cfloat),
            z.view(T.float32),
        ]
        return [a + b for a, b in itertools.product(kinds, [*kinds, 1j])], made, repr(z), z.tolist(), complex(z[0, 0])

    assert_same_as_pytorch(program)


def test_what_has_no_meaning_for_complex_numbers_is_refused():
    z = coldpress.tensor([1j, 2])
    for action in (z.floor, z.relu, z.max, z.sign, z.sort, lambda: z < z, lambda: z // 2, lambda: z.clamp(0)):
        with pytest.raises(NotImplementedError, match="complex"):
            action()
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert z.float().tolist() == [0, 2]
    with pytest.raises(RuntimeError, match="real scalar"):
        z.requires_grad_().sum().backward()


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_fourier_transforms(name):
    def transforms(T, z, x):
        signal, (one, two, many) = (
            x if name in ("rfft", "ihfft") else z,
            (getattr(T.fft, name + end) for end in ("", "2", "n")),
        )
        return [
            one(signal),
            one(signal, 4, 0, "ortho"),
            one(signal, 7),
            two(signal, (5, 8), norm="forward"),
            many(signal, dim=(1, 0)),
        ]

    assert_same_as_pytorch(lambda T: with_gradients(T, transforms, "complex128"))


def test_frequencies_and_spectrograms():
    def program(T, z, x):
        window = T.hann_window(6, dtype=x.dtype)
        spectrum = T.stft(x, 8, 2, 6, window, return_complex=True)
        shifted = [T.fft.fftshift(z), T.fft.ifftshift(z, 1), T.fft.fftfreq(5, 0.5, dtype=x.dtype), T.fft.rfftfreq(4)]
        return shifted, spectrum, T.istft(spectrum * z[0, :10], 8, 2, 6, window, length=19)

    assert_same_as_pytorch(lambda T: with_gradients(T, program, "complex128"))
