"""Plans in the disk cache."""

import pytest
from support import processes, targets
from support.compiling import assert_same

import coldpress as T
from coldpress._compiler import history, stored
from coldpress._runtime import disk_cache

SCRIPT = """
    from coldpress._compiler import history
    T.manual_seed(0)
    weight, results = T.ones(9, 40), []
    function = T.compile(lambda x: (x @ weight).relu())
    for scale in range(3):
        weight += scale == 2
        results.append(function(T.ones(5, 9) * scale).tolist()[0][0])
    print(results, history.counts["plans"], history.counts["plans read"], history.counts["replays"])
"""


def test_a_second_process_reads_the_plan_and_a_pruned_kernel_costs_a_rebuild(tmp_path):
    def run():
        return processes.python(SCRIPT, COLDPRESS_CACHE_DIR=str(tmp_path)).removeprefix("[0.0, 9.0, 36.0] ")

    assert run() == "1 0 1"
    *_, last_kernel, _ = sorted(tmp_path.rglob("*.bin"), key=lambda path: path.stat().st_mtime_ns)
    assert run() == "0 1 0"
    last_kernel.unlink()
    assert (run(), run()) == ("1 0 1", "0 1 0")


@pytest.fixture
def plan_files(monkeypatch, tmp_path):
    """Plans go to a folder of their own, while kernels stay where they are."""
    path_of, key_of, keys = disk_cache._path, stored.key_of, set()
    monkeypatch.setattr(history, "USES_DISK", True)
    monkeypatch.setattr(stored, "key_of", lambda *args: keys.add(key := key_of(*args)) or key)
    monkeypatch.setattr(disk_cache, "_path", lambda key: tmp_path / path_of(key).name if key in keys else path_of(key))
    return tmp_path


def lookup(table, index, kernel, a, b):
    image = T.conv2d(table[index], kernel)
    return (image * a).tanh() + (image * b).tanh()


def fresh_start(a=2.0, b=2.0, rows=2, **options):
    """A new compiled function, and how many plans it made and read in three calls."""
    compiled, kernel = T.compile(lookup, **options), T.randn(5, 3, 2, 2)
    history.counts.clear()
    for _ in range(3):
        inputs = T.randn(4, 3, 6, 6), T.randint(4, (rows,)), kernel, a, b
        assert_same(compiled(*inputs), lookup(*inputs))
    return compiled, (history.counts["plans"], history.counts["plans read"])


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: data[: len(data) // 2], lambda data: b"", None],
)
def test_a_damaged_plan_costs_only_a_rebuild(damage, plan_files):
    assert [fresh_start()[1] for _ in range(2)] == [(1, 0), (0, 1)]
    (path,) = plan_files.iterdir()
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert [fresh_start()[1] for _ in range(2)] == [(1, 0), (0, 1)]


def test_a_plan_is_read_only_where_it_is_valid(plan_files, threads):
    fresh_start()
    for change in ({"b": 3.0}, {"b": 2}, {"rows": 3}, {"memory_budget": 1 << 30}):
        assert fresh_start(**change)[1] == (1, 0)
    with targets.using(targets.NAMES[-1]):
        assert fresh_start()[1] == (1, 0)
    threads(T.get_num_threads() + 1)
    assert fresh_start()[1] == (1, 0)


def test_a_bad_index_in_a_stored_plan_names_its_line(plan_files):
    fresh_start()
    compiled, counts = fresh_start()
    table, kernel = T.randn(4, 3, 6, 6), T.randn(5, 3, 2, 2)
    with pytest.raises(IndexError, match=rf"index 9 .* size 4\n.*test_stored.py:{lookup.__code__.co_firstlineno + 1}"):
        compiled(table, T.tensor([0, 9]), kernel, 2.0, 2.0)
    inputs = table, T.tensor([0, 3]), kernel, 2.0, 2.0
    assert_same(compiled(*inputs), lookup(*inputs))
    assert counts == (0, 1)
