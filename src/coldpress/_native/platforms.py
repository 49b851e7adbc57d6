"""What a library can be built for."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from .._base import target
from .._base.target import TARGETS, Target
from .._formats.errors import InputError
from .._runtime.native import get_num_threads

_USUAL_THREADS = 4  # work is divided for this many, where the machine is not known
# V8 keeps two of x86's sixteen vector registers for itself, and a product needs a third, since there is no FMA.
_WASM = Target("wasm", "wasm32-unknown-unknown", "generic", "+simd128", 16, 16, False, l2_bytes=256 << 10)


class Platform(NamedTuple):
    name: str
    system: str  # linux, android, ios or wasm
    suffixes: tuple[str, ...]
    editions: tuple[Target, ...]  # the kernels are built for each, and the first that the processor runs is used
    threads: int = _USUAL_THREADS

    @property
    def plain(self) -> Target:
        """For all that is not a kernel, which must run even where no edition does."""
        last = self.editions[-1]
        return dataclasses.replace(last, name="plain", cpu="x86-64", features="") if last.is_x86 else last


def _arm(triple: str) -> tuple[Target, ...]:
    return (dataclasses.replace(TARGETS["neon"], triple=triple),)


PLATFORMS = {
    each.name: each
    for each in (
        Platform("x86-64", "linux", (".so", ".a"), tuple(TARGETS[name] for name in ("avx512", "avx2", "sse"))),
        Platform("aarch64", "linux", (".so", ".a"), (TARGETS["neon"],)),
        Platform("android", "android", (".a", ".so"), _arm("aarch64-unknown-linux-android24")),
        Platform("ios", "ios", (".a",), _arm("arm64-apple-ios14.0.0")),
        Platform("ios-simulator", "ios", (".a",), _arm("arm64-apple-ios14.0.0-simulator")),
        Platform("wasm", "wasm", (".wasm",), (_WASM,), threads=1),
    )
}
_SYNONYMS = {
    "native": "host", "portable": "x86-64", "x64": "x86-64", "amd64": "x86-64", "x86-64-linux": "x86-64",
    "arm64": "aarch64", "aarch64-linux": "aarch64", "wasm32": "wasm", "webassembly": "wasm",
}  # fmt: skip


def _host() -> Platform:
    here = target.current()
    if "linux" not in here.triple:
        raise InputError(f"libraries cannot be built for {here.triple}; choose a target: {', '.join(PLATFORMS)}")
    # On Arm a library cannot ask which optional instructions there are, so it uses none.
    return Platform("host", "linux", (".so", ".a"), (here if here.is_x86 else TARGETS["neon"],), get_num_threads())


def platform_for(name: str | None, suffix: str) -> Platform:
    chosen = ("wasm" if suffix == ".wasm" else "host") if name is None else str(name).lower().replace("_", "-")
    chosen = _SYNONYMS.get(chosen, chosen)
    if chosen != "host" and chosen not in PLATFORMS:
        raise InputError(f"there is no target named {name!r}; the choices are: host, {', '.join(PLATFORMS)}, web")
    platform = _host() if chosen == "host" else PLATFORMS[chosen]
    if suffix not in platform.suffixes:
        raise InputError(f"the target {chosen} is written as {' or '.join(platform.suffixes)}, not as {suffix}")
    return platform
