"""Order, randomness, resuming, errors and threads of `Pipeline`."""

import itertools
import json
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import coldpress as torch
from coldpress.data import Pipeline

SAMPLES = Path(__file__).parents[1] / "samples"


def plain(value):
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def noisy(n, chance):
    return n + int(chance.integers(1000)) * 1000


def fails_at_sevens(n):
    if n % 7 == 3:
        raise ValueError(f"bad {n}")
    return n


def quiet(error):
    """Reports nothing."""


SOURCES = {
    "sequence": lambda: range(45),
    "function": lambda: lambda: iter(range(45)),
    "iterator": lambda: iter(range(45)),
}
CHAINS = {
    "shuffled": lambda p: p.shuffle().map(noisy, 3, random=True).batch(4).prefetch(3),
    "buffers": lambda p: p.map(noisy, 2, random=True).shuffle(7).filter(lambda n: n % 3).batch(2).shuffle(3),
    "buckets": lambda p: p.map(lambda n: [n] * (n % 11), 2).shuffle(5).bucket(3).prefetch(),
    "errors": lambda p: p.map(fails_at_sevens, 2).shuffle(6).batch(3).prefetch().skip_errors(quiet),
    "shards": lambda p: p.shuffle(9).shard(3, 1).map(noisy, 2, random=True).take(11),
    "repeated": lambda p: p.cache().shuffle().map(noisy, 2, random=True).repeat(2).shuffle(8).batch(7).prefetch(),
}


@pytest.fixture(autouse=True)
def no_threads_left():
    yield
    assert not [each.name for each in threading.enumerate() if each.name.startswith("coldpress-")]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("chain", CHAINS)
def test_resuming_at_any_place_gives_the_rest(source, chain):
    def made():
        return CHAINS[chain](Pipeline(SOURCES[source](), seed=3))

    whole = plain(list(made()))
    assert len(whole) > 8
    for place in range(len(whole) + 1):
        first, second, third = made(), made(), made()
        seen = plain(list(itertools.islice(first, place)))
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        seen += plain(list(itertools.islice(second, 1)))
        third.load_state_dict(second.state_dict())
        assert seen + (plain(list(third)) if place < len(whole) else []) == whole


def test_epochs_differ_and_resume_too():
    def made():
        return Pipeline(range(30)).shuffle().map(noisy, 2, random=True).repeat(2).shuffle(5)

    first, second = made(), made()
    epochs = [list(first)]
    second.load_state_dict(first.state_dict())
    epochs.append(list(first))
    assert epochs[0] != epochs[1] == list(second)
    second.set_epoch(0)
    assert list(second) == epochs[0]


def test_resuming_does_not_redo_what_was_consumed():
    calls = []

    def made():
        return Pipeline(lambda: range(5000)).map(lambda n: calls.append(n) or n, 2).shuffle(20).batch(10).prefetch()

    first, second = made(), made()
    consumed = {n for batch in itertools.islice(first, 400) for n in batch.tolist()}
    second.load_state_dict(first.state_dict())
    calls.clear()
    assert len(list(second)) == 100
    assert len(calls) == 1000 and not consumed & set(calls)


def test_a_state_fits_only_its_own_pipeline():
    state = Pipeline(range(9)).batch(2).state_dict()
    for other in (Pipeline(range(9)).batch(3), Pipeline(range(8)).batch(2), Pipeline(range(9), seed=1).batch(2)):
        with pytest.raises(ValueError, match="the state is of Pipeline"):
            other.load_state_dict(state)


def test_the_stored_state_of_version_1_resumes():
    pipeline = Pipeline(range(12), seed=1).shuffle(4).batch(3)
    whole = plain(list(pipeline))
    pipeline.load_state_dict(json.loads((SAMPLES / "pipeline-state-v1.json").read_text()))
    assert plain(list(pipeline)) == whole[2:]


def test_map_is_parallel_and_in_order():
    meeting = threading.Barrier(4, timeout=20)
    assert list(Pipeline(range(4)).map(lambda n: (meeting.wait(), time.sleep(0.01 * (4 - n)), n)[2], 4)) == [0, 1, 2, 3]


def test_random_numbers_depend_on_neither_threads_nor_the_global_state():
    def draws(workers, seed=0):
        return plain(list(Pipeline(range(40), seed=seed).map(lambda _: (torch.rand(2), torch.rand(())), workers)))

    before = torch.get_rng_state()
    assert draws(1) == draws(4) != draws(4, seed=1)
    assert len({value for pair, last in draws(2) for value in (*pair, last)}) == 120
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("count", [0, 1, 17, 5000])
def test_a_whole_shuffle_is_a_permutation(count):
    order = list(Pipeline(range(count)).shuffle())
    assert sorted(order) == list(range(count))
    assert count < 5000 or abs(np.corrcoef(order, range(count))[0, 1]) < 0.05


@pytest.mark.parametrize("source", ["sequence", "function"])
def test_shards_share_out_the_items_and_the_work(source):
    calls = []
    whole = Pipeline(SOURCES[source]()).shuffle().map(lambda n: calls.append(n) or n)
    parts = [list(whole.shard(4, index)) for index in range(4)]
    assert sorted(itertools.chain(*parts)) == sorted(calls) == list(range(45))


def test_lengths_are_known_where_they_can_be():
    pipeline = Pipeline(range(45)).shuffle().shard(2, 0).map(abs)
    for each in (pipeline.batch(5), pipeline.batch(5, drop_last=True), pipeline.repeat().take(50), pipeline.repeat(2)):
        assert len(each) == sum(1 for _ in each)
    with pytest.raises(TypeError, match="not known"):
        len(pipeline.filter(bool))
    assert list(Pipeline([]).repeat()) == []


def test_padded_items_may_hold_paths():
    ((paths, tokens),) = Pipeline([(Path("a"), [1]), (Path("b"), [2, 3])]).batch(2, pad=0)
    assert paths == [Path("a"), Path("b")] and tokens.tolist() == [[1, 0], [2, 3]]


def test_buckets_pad_and_lose_nothing():
    items = [{"tokens": np.arange(1, n % 20 + 2), "label": n} for n in range(100)]
    batches = list(Pipeline(items).bucket(8, [5, 10], pad=-1))
    assert sorted(n for batch in batches for n in batch["label"].tolist()) == list(range(100))
    for batch in batches:
        lengths = (batch["tokens"] > 0).sum(1).tolist()
        assert lengths == [n % 20 + 1 for n in batch["label"].tolist()] and max(lengths) == batch["tokens"].shape[1]
        assert len({(length >= 5) + (length >= 10) for length in lengths}) == 1


def test_an_error_comes_in_its_turn_or_is_counted():
    pipeline = Pipeline(range(20)).map(fails_at_sevens, 3).prefetch()
    seen = []
    with pytest.raises(ValueError, match="bad 3"):
        seen.extend(pipeline)
    assert seen == [0, 1, 2]
    skipping = pipeline.skip_errors().batch(100)
    with pytest.warns(UserWarning, match="bad (3|10|17).*item"):
        assert len(next(iter(skipping))) == 17
    assert skipping.skipped == 3


def test_a_broken_source_is_never_skipped():
    with pytest.raises(ValueError, match="bad 3"):
        list(Pipeline(lambda: map(fails_at_sevens, range(9))).shard(2, 0).skip_errors())
    once = Pipeline(iter(range(3)))
    assert list(once) == [0, 1, 2]
    with pytest.raises(RuntimeError, match="only once"):
        list(once)


def cached_items():
    return [
        {"x": np.arange(n, dtype=np.float32), "t": torch.tensor([n]), "rest": (n, 0.5, "é", b"\0", None)}
        for n in range(3)
    ]


def same_items(found):
    return repr(found) == repr(cached_items())


@pytest.mark.parametrize("name", [None, "items.cache"])
def test_a_cache_is_filled_by_one_whole_epoch(name, tmp_path):
    calls = []
    pipeline = Pipeline(cached_items()).map(lambda item: calls.append(0) or item, 1).cache(name and tmp_path / name)
    next(iter(pipeline))
    assert not list(tmp_path.iterdir())
    assert same_items(list(pipeline)) and same_items(list(pipeline))
    assert len(calls) == 1 + 3


def test_a_cache_file_that_is_stale_damaged_or_foreign(tmp_path):
    path = tmp_path / "cache"
    assert list(Pipeline(range(3)).map(lambda n: n * 2).cache(path)) == [0, 2, 4]
    pipeline = Pipeline(range(3)).map(lambda n: n * 3).cache(path)
    assert list(pipeline) == [0, 3, 6]
    content = path.read_bytes()
    for damaged in (content[:-5], content[:-14] + b"7" + content[-13:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            list(pipeline)
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a pipeline's cache"):
        list(pipeline)
    assert path.read_text() == "my notes"


@pytest.mark.parametrize(
    "source",
    [
        "lambda n: sum([each * {} for each in [n]])",
        "(lambda factor: lambda n: n * factor)({})",
        "lambda n, *, factor={}: n * factor",
        "lambda n: n * int(b'{}')",
        "lambda n: n * (2 if 2 in {{0, {}}} else 3)",
    ],
)
def test_a_cache_file_follows_the_values_in_a_function(source, tmp_path):
    for factor in (2, 3):
        pipeline = Pipeline(range(3)).map(eval(source.format(factor))).cache(tmp_path / "cache")
        assert list(pipeline) == [0, factor, 2 * factor]


def test_a_function_that_counts_its_calls_keeps_its_cache_file(tmp_path):
    calls = 0

    def counted(n):
        nonlocal calls
        calls += 1
        return n

    pipeline = Pipeline(range(3)).map(counted, 0).cache(tmp_path / "cache")
    assert list(pipeline) == list(pipeline) == [0, 1, 2] and calls == 3


def test_the_stored_cache_of_version_1_is_read(tmp_path):
    (tmp_path / "cache").write_bytes((SAMPLES / "pipeline-cache-v1.bin").read_bytes())
    assert same_items(list(Pipeline([None] * 3).cache(tmp_path / "cache")))


def test_ten_times_the_data_takes_no_more_memory():
    def peak(count):
        pipeline = Pipeline(range(count)).shuffle().map(lambda n: bytes(20_000), 2).shuffle(400).batch(8).prefetch()
        tracemalloc.start()
        try:
            assert sum(map(len, pipeline)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < 1.25 * peak(2000)
