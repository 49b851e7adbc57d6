"""The buffer cache, the arena, and allocations that cannot succeed."""

import random
from types import SimpleNamespace

import pytest
from support.processes import python

import coldpress as T
from coldpress._runtime import memory
from coldpress._runtime.program import Temporary, in_order_of_use, place


def test_a_large_buffer_is_reused_but_not_while_an_array_holds_it():
    address = T.empty(1_000_000).data_ptr()
    array = T.empty(1_000_001).numpy()
    assert array.ctypes.data == address and address % 64 == 0
    assert T.empty(1_000_000).data_ptr() != address


def test_only_a_new_program_gives_the_heaps_free_pages_back(monkeypatch):
    calls, x = [], T.ones(3, 1237)
    x.flip(0)
    monkeypatch.setattr(memory.host, "return_memory", lambda: calls.append(None))
    monkeypatch.setattr(memory, "_tidied_at", -memory._TIDYING_SECONDS)
    x.flip(0)
    assert not calls
    x[:, :1231].flip(0), x[:, :1229].flip(0)
    assert len(calls) == 1


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "cache_limit", lambda: 8 << 20)
    memory.trim()
    tensors = [T.empty(size << 16) for size in range(1, 20)]
    tensors.clear()
    assert 0 < memory.cached_bytes() <= 8 << 20


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.zeros(1 << 45),
        lambda: T.ones(1 << 23, 1) + T.ones(1 << 23),
        lambda: T.compile(lambda: T.ones(1 << 45).sum())(),
        lambda: T.conv2d(T.ones(1, 1, 1, 1), T.ones(1, 1, 1, 1), padding=1 << 22, stride=1 << 23),
    ],
)
def test_an_impossible_allocation_raises(make):
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        make()
    assert T.ones(3).sum().item() == 3


def test_temporaries_that_live_together_never_overlap():
    rng = random.Random(0)
    regions = [Temporary(rng.randrange(1, 5000)) for _ in range(300)]
    steps = [
        SimpleNamespace(words=[(rng.choice(regions[max(0, n - 20) : n + 1]), 0, 0) for _ in range(3)])
        for n in range(300)
    ]
    total = place(in_order_of_use(steps), 128)
    used = [region for region in regions if region.first >= 0]
    for a in used:
        assert 128 <= a.offset <= total - a.size and a.offset % 64 == 0
        assert not any(
            a is not b and a.first <= b.last and b.first <= a.last and a.offset <= b.offset < a.offset + a.size
            for b in used
        )
    assert total < sum(region.size for region in used) / 8


@pytest.mark.full
def test_memory_stays_flat_over_many_shapes():
    code = """
        import resource
        weight = T.randn(8, 8, requires_grad=True)
        step = T.compile(lambda x: (x @ weight).relu().sum().backward())
        for start in (1, 15_001, 30_001):
            for rows in range(start, start + 15_000):
                step(T.ones(rows % 300 + 1, rows // 300 + 1, 8)[:, :40])
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    _, warm, last = map(int, python(code).split())
    assert last < 1.1 * warm
