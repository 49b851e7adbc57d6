"""What the processor can do, and how many there are."""

from __future__ import annotations

from ..._base.dtypes import int32, int64, uint8, uint32
from ..._kernel import language as kl
from ..._kernel import system
from ..._kernel.system import ADDRESS, address_of, call, pointer
from .layout import FEATURE_WORDS, Edition, Image
from .memory import in_image, text

_SAVES_VECTORS = 1 << 27  # OSXSAVE, without which `xgetbv` is an illegal instruction
_ONLINE_PROCESSORS = 58  # for `sysconf`, on Apple's systems
_MASK_WORDS = 16


def _cpuid(leaf: int, subleaf: int, register: int) -> kl.Value:
    out = system.stack(2)
    call("coldpress_cpuid", int64, leaf, subleaf, out)
    return pointer(address_of(out), uint32)[register].to(int64)


def _features() -> list[kl.Value]:
    first, has_seventh, saved = _cpuid(1, 0, 2), _cpuid(0, 0, 0) >= 7, kl.Variable(0)
    with kl.when((first & _SAVES_VECTORS) != 0):
        saved.value = call("coldpress_xgetbv", int32).to(int64)
    seventh = [kl.where(has_seventh, _cpuid(7, *each), 0) for each in ((0, 1), (0, 2), (1, 0))]
    return [first, *seventh, _cpuid(0x80000001, 0, 2), saved.value]


def _is_same(first: kl.Pointer, second: kl.Pointer) -> kl.Value:
    place = kl.Variable(0)
    with kl.forever():
        kl.leave_if((first[place.value] != second[place.value]) | (first[place.value] == 0))
        place.value += 1
    return first[place.value] == second[place.value]


def chosen_edition() -> kl.Value:
    """The address of the first that the processor runs, or of one that it runs and COLDPRESS_TARGET names; or zero."""
    image = in_image()
    if not kl.target().is_x86:
        return address_of(in_image(image[Image.EDITIONS]))
    features, chosen = _features(), kl.Variable(0)
    forced = address_of(call("getenv", ADDRESS, text("COLDPRESS_TARGET")))
    for number in kl.range(image[Image.EDITION_COUNT]):
        edition, lacking = in_image(image[Image.EDITIONS]) + number * Edition.WORDS, kl.as_value(0)
        for word in range(FEATURE_WORDS):
            lacking |= edition[Edition.FEATURES + word] & ~features[word]
        with kl.when(lacking == 0):
            chosen.value = kl.where(chosen.value == 0, address_of(edition), chosen.value)
            with (
                kl.when(forced != 0),
                kl.when(_is_same(pointer(forced, uint8), in_image(edition[Edition.NAME], uint8))),
            ):
                chosen.value = address_of(edition)
    return chosen.value


def usable_processors() -> kl.Value:
    if "linux" not in kl.target().triple:
        return call("sysconf", int64, kl.constant(_ONLINE_PROCESSORS, int32))
    mask, count = system.stack(_MASK_WORDS), kl.Variable(0)
    for word in kl.range(_MASK_WORDS):
        mask[word] = 0
    call("sched_getaffinity", int32, kl.constant(0, int32), 8 * _MASK_WORDS, mask)
    for bit in kl.range(64 * _MASK_WORDS):
        count.value += mask[bit >> 6] >> (bit & 63) & 1
    return count.value
