"""`cpu.algorithms.winograd` and `.tune` steer Coldpress's own kernels.

`cudnn.enabled`, `.deterministic` and `.allow_tf32`, and `cuda.matmul.allow_tf32`, steer NVIDIA's libraries. The rest
are switches that scripts set for libraries that Coldpress does not use.
"""

from importlib.util import find_spec as _find_spec
from types import ModuleType

from ._base import settings, target
from ._base.paths import add_module_path
from ._runtime.gpu import devices

__all__ = ["cpu", "cuda", "cudnn", "mkl", "mkldnn", "mps"]
__path__: list[str] = []  # so that each can be imported


def _absent_library(name: str, **switches: object) -> ModuleType:
    return add_module_path(
        __name__, name, **switches, is_available=lambda: False, is_built=lambda: False, version=lambda: None
    )


def _switch(name: str) -> property:
    return property(
        lambda _: getattr(settings.algorithms, name), lambda _, value: setattr(settings.algorithms, name, value)
    )


class _Products:
    allow_tf32 = _switch("tf32_products")


class _Cudnn(ModuleType):
    enabled, deterministic, allow_tf32 = map(_switch, ("cudnn", "deterministic", "tf32_convolutions"))


def _cudnn_version() -> int | None:
    if not devices.count("cuda"):
        return None
    from ._runtime.gpu.cudnn import version

    return version()


cpu = add_module_path(
    __name__, "cpu", algorithms=settings.algorithms, get_cpu_capability=lambda: target.current().name.upper()
)
cuda = _absent_library("cuda", matmul=_Products())
cudnn = _absent_library("cudnn", benchmark=False)
for _library in (cuda, cudnn):
    vars(_library).update(is_available=lambda: devices.count("cuda") > 0, is_built=lambda: bool(_find_spec("cuda")))
vars(cudnn).update(version=_cudnn_version)
cudnn.__class__ = _Cudnn
mkl = _absent_library("mkl")
mkldnn = _absent_library("mkldnn", enabled=True, deterministic=False)
mps = _absent_library("mps")
