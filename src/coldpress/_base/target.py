"""The target description: all that a kernel may know about the processor."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace

from . import settings
from .dtypes import DType, arithmetic_type


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    masked_memory: bool  # has masked loads and stores of 32- and 64-bit lanes
    l2_bytes: int = 512 << 10
    dots: tuple[str, ...] = ()  # its dot-product instructions: "pairs", "vnni" or "sdot" for bytes, and "bfloat16"

    def lanes(self, dtype: DType) -> int:
        """How many elements a kernel handles at once. Narrow types get float32's count, since they mix with it."""
        return self.vector_bytes // max(arithmetic_type(dtype).itemsize, 4) or 1

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


_X86 = "x86_64-unknown-linux-gnu"
# Widest first. The cache sizes are the least that common cores of each kind have.
TARGETS = {
    "avx512": Target("avx512", _X86, "x86-64-v4", "-prefer-256-bit", 64, 32, True, l2_bytes=1 << 20, dots=("pairs",)),
    "avx2": Target("avx2", _X86, "x86-64-v3", "", 32, 16, True, dots=("pairs",)),
    "sse": Target("sse", _X86, "x86-64-v2", "", 16, 16, False, l2_bytes=256 << 10, dots=("pairs",)),
    "neon": Target("neon", "aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32, False),
}
_REQUIRED = {
    "avx512": ("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"),
    "avx2": ("avx2", "fma", "bmi2", "f16c", "movbe", "lzcnt"),
    "sse": ("sse4.2", "popcnt"),
}
# LLVM's features that add an instruction to a target's `dots`.
OPTIONAL = {
    "avx512": {"avx512vnni": "vnni", "avx512bf16": "bfloat16"},
    "avx2": {"avxvnni": "vnni"},
    "neon": {"dotprod": "sdot", "bf16": "bfloat16"},
}
_current: Target | None = None


def with_features(target: Target, features: Container[str]) -> Target:
    """With those of its optional features that are among `features`."""
    found = {name: dot for name, dot in OPTIONAL.get(target.name, {}).items() if name in features}
    flags = ",".join(filter(None, [target.features, *(f"+{name}" for name in found)]))
    return replace(target, features=flags, dots=(*target.dots, *found.values()))


def runnable() -> dict[str, Target]:
    """The targets that this processor can run, widest first."""
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    try:
        features = {name for name, present in llvm.get_host_cpu_features().items() if present}
    except RuntimeError:  # some systems do not say, on Arm
        features = set()
    names = [name for name, needs in _REQUIRED.items() if features.issuperset(needs)]
    names = ["neon"] if triple.startswith(("aarch64", "arm64")) else names
    if not names:
        raise RuntimeError(f"Coldpress needs an x86-64 processor with SSE4.2 or a 64-bit Arm one, not {triple}")
    return {name: with_features(replace(TARGETS[name], triple=triple), features) for name in names}


def current() -> Target:
    global _current
    if _current is None:
        choices = runnable()
        name = settings.forced_target() or next(iter(choices))
        if name not in choices:
            raise settings.SettingError(
                f"COLDPRESS_TARGET is {name!r}, but this processor runs only: {', '.join(choices)}"
            )
        _current = choices[name]
    return _current


def use(target: Target) -> None:
    global _current
    _current = target
    settings.changed()
