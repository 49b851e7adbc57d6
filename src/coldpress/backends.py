"""`cpu.algorithms.winograd` and `.tune` steer Coldpress's own kernels.

The rest are the switches of PyTorch's vendor libraries. Scripts set them; Coldpress uses none of those libraries.
"""

from types import ModuleType, SimpleNamespace

from ._base import settings, target
from ._base.paths import add_module_path

__all__ = ["cpu", "cuda", "cudnn", "mkl", "mkldnn", "mps"]
__path__: list[str] = []  # so that each can be imported


def _absent_library(name: str, **switches: object) -> ModuleType:
    return add_module_path(
        __name__, name, **switches, is_available=lambda: False, is_built=lambda: False, version=lambda: None
    )


cpu = add_module_path(
    __name__, "cpu", algorithms=settings.algorithms, get_cpu_capability=lambda: target.current().name.upper()
)
cuda = _absent_library("cuda", matmul=SimpleNamespace(allow_tf32=False))
cudnn = _absent_library("cudnn", enabled=True, benchmark=False, deterministic=False, allow_tf32=True)
mkl = _absent_library("mkl")
mkldnn = _absent_library("mkldnn", enabled=True, deterministic=False)
mps = _absent_library("mps")
