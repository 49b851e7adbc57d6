"""The vector widths to test at."""

import contextlib
import dataclasses

from coldpress._base import target

NATIVE = target.runnable()
_WIDEST = next(iter(NATIVE.values()))
# Another processor's vector width and register count, compiled for this one: the same tiles, in other instructions.
IMITATED = {
    f"{name}-tiles": dataclasses.replace(
        other, triple=_WIDEST.triple, cpu=_WIDEST.cpu, features=_WIDEST.features, dots=()
    )
    for name, other in target.TARGETS.items()
    if name in ("avx512", "neon") and name not in NATIVE
}
NAMES = [*NATIVE, *IMITATED]


@contextlib.contextmanager
def using(name, plain=False):
    """If `plain`, without the processor's optional instructions."""
    before = target.current()
    wanted = dataclasses.replace(target.TARGETS[name], triple=before.triple) if plain else (NATIVE | IMITATED)[name]
    if wanted != before:
        target.use(wanted)
    try:
        yield
    finally:
        if wanted != before:
            target.use(before)
