"""Coldpress: a deep-learning framework with PyTorch's API, written in Python down to its kernels.

import coldpress as torch
"""

import importlib as _importlib
import importlib.util
import typing as _typing
from math import e, inf, nan, pi

from . import _backends
from ._base.device import Device as device
from ._base.dtypes import DType as dtype
from ._base.dtypes import (
    bfloat16,
    can_cast,
    complex64,
    complex128,
    finfo,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._base.dtypes import bool_ as bool
from ._base.layout import MemoryFormat as memory_format
from ._base.layout import TensorLayout as layout
from ._base.sizes import Size
from ._base.version import __version__
from ._compiler.compiled import compile
from ._core.dlpack import from_dlpack
from ._core.interop import from_numpy
from ._core.random import Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from ._core.state import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from ._core.tensor import Tensor, is_tensor
from ._ops.activations import *
from ._ops.arithmetic import *
from ._ops.bessel import *
from ._ops.checks import ensure as _ensure
from ._ops.comparison import *
from ._ops.complex_numbers import *
from ._ops.complex_support import *
from ._ops.constructors import *
from ._ops.contractions import *
from ._ops.control import *
from ._ops.conversion import *
from ._ops.convolution import *
from ._ops.counting import *
from ._ops.creation import *
from ._ops.decompositions import *
from ._ops.differences import *
from ._ops.einsum import *
from ._ops.floats import *
from ._ops.gradients import *
from ._ops.indexing import *
from ._ops.integers import *
from ._ops.joining import *
from ._ops.keywords import add_keywords as _add_keywords
from ._ops.keywords import publish as _publish
from ._ops.layer_forms import *
from ._ops.maths import *
from ._ops.matrices import *
from ._ops.memory import *
from ._ops.norms import *
from ._ops.order_statistics import *
from ._ops.patches import *
from ._ops.printing import *
from ._ops.products import *
from ._ops.rearranging import *
from ._ops.reductions import *
from ._ops.sampling import *
from ._ops.scans import *
from ._ops.scattering import *
from ._ops.selecting import *
from ._ops.shapes import *
from ._ops.sharing import *
from ._ops.similarities import *
from ._ops.softmaxes import *
from ._ops.sorting import *
from ._ops.special_functions import *
from ._ops.spectrograms import *
from ._ops.statistics import *
from ._ops.subscripts import *
from ._ops.switches import *
from ._ops.synonyms import *
from ._ops.trigonometry import *
from ._ops.variates import *
from ._ops.views import *
from ._ops.windows import *
from ._runtime.memory import OutOfMemoryError
from ._runtime.native import get_num_threads, set_flush_denormal, set_num_threads

half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128
short, int, long = int16, int32, int64
contiguous_format, preserve_format = memory_format.contiguous_format, memory_format.preserve_format
channels_last, channels_last_3d = memory_format.channels_last, memory_format.channels_last_3d
strided = layout.strided
_add_keywords(globals())
_publish(vars(Tensor), __name__, "Tensor.")
del importlib

# What `import coldpress` leaves to be loaded on first use, besides the submodules.
_ELSEWHERE = {
    "autocast": "amp",
    "explain": "_tools.explaining",
    "FeatureExtractor": "_tasks.features.extracting",
    "fold": "_transforms.folding.recording",
    "export": "_tasks.exporting",
    "GradScaler": "amp",
    "load_library": "_native.loading",
    "is_anomaly_check_nan_enabled": "autograd",
    "is_anomaly_enabled": "autograd",
    "vmap": "func",
    "load": "serialization",
    "load_model": "_tasks.opening",
    "quantize": "_quantizing.calibration",
    "save": "serialization",
}


def _assert(condition: _typing.Any, message: str) -> None:
    """`assert`, which for a tensor does not split a compiled plan."""
    _ensure(condition.bool() if isinstance(condition, Tensor) else condition, message, AssertionError)


if _typing.TYPE_CHECKING:
    from . import (
        accelerator,
        amp,
        autograd,
        backends,
        compiler,
        cuda,
        data,
        distributed,
        distributions,
        fft,
        func,
        fx,
        hub,
        jit,
        linalg,
        models,
        mps,
        multiprocessing,
        nn,
        onnx,
        optim,
        overrides,
        profiler,
        random,
        return_types,
        safetensors,
        serialization,
        signal,
        special,
        testing,
        utils,
        version,
        vision,
        xpu,
    )  # fmt: skip
    from ._native.loading import load_library
    from ._quantizing.calibration import quantize
    from ._tasks.exporting import export
    from ._tasks.features.extracting import FeatureExtractor
    from ._tasks.opening import load_model
    from ._tools.explaining import explain
    from ._transforms.folding.recording import fold
    from .amp import GradScaler, autocast
    from .autograd import is_anomaly_check_nan_enabled, is_anomaly_enabled
    from .func import vmap
    from .serialization import load, save
else:

    def __getattr__(name):
        if name in _ELSEWHERE:
            return getattr(_importlib.import_module(f"{__name__}.{_ELSEWHERE[name]}"), name)
        if name.isidentifier() and not name.startswith("_") and _importlib.util.find_spec(f"{__name__}.{name}"):
            return _importlib.import_module(f"{__name__}.{name}")
        if name.startswith("_foreach_") and (
            found := _importlib.import_module(f"{__name__}._ops.foreach").foreach(name)
        ):
            return found
        raise AttributeError(f"module 'coldpress' has no attribute {name!r}")

    def __dir__():
        import pkgutil

        modules = pkgutil.iter_modules(__spec__.submodule_search_locations)
        return sorted({*globals(), *_ELSEWHERE, *(module.name for module in modules if module.name[0] != "_")})
