"""The primitives behind complex numbers and Fourier transforms. `ops/test_complex.py` tries complex inputs."""

from .base import ALIKE, record

WIDE = ("float32", "float64")
record("complex", lambda T, x, y: T.view_as_real(T.complex(x, y).conj().resolve_conj()), ALIKE, WIDE)
record("fft", lambda T, x: [T.fft.fft(x).imag, T.fft.irfft(T.fft.rfft(x, dim=0), 6, 0)], [[(5, 4)]], WIDE)
