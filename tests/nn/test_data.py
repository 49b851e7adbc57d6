import collections

import numpy as np
import pytest
import torch

import coldpress as T
from coldpress.utils import data

Pair = collections.namedtuple("Pair", "left right")


def plain(batch):
    if hasattr(batch, "tolist"):
        return str(batch.dtype).split(".")[1], batch.tolist()
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    return batch if isinstance(batch, str) else (type(batch), [plain(part) for part in batch])


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_sampler": [[4, 0], [1]]}, {"sampler": [3, 1]}],
)
def test_batches_are_pytorchs(options):
    def batches(module):
        tools = module.utils.data
        samples = [({"a": np.full(2, i, "f4"), "b": i / 2}, Pair(module.tensor([i]), i), f"name {i}") for i in range(5)]
        rows = tools.Subset(tools.TensorDataset(module.arange(12.0).view(6, 2), module.arange(6)), [5, 4, 3, 2, 1])
        loaders = [tools.DataLoader(dataset, **options) for dataset in (samples, rows)]
        return [(len(loader), [plain(batch) for batch in loader]) for loader in loaders]

    assert batches(T) == batches(torch)


def test_shuffling_is_seeded_and_new_at_each_pass():
    def passes():
        loader = data.DataLoader(range(50), 7, shuffle=True, generator=T.Generator().manual_seed(1))
        return [T.cat(list(loader)).tolist() for _ in range(2)]

    first, second = passes()
    assert passes() == [first, second] and first != second and sorted(first) == sorted(second) == list(range(50))


def test_streams_and_splits():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    assert [batch.tolist() for batch in data.DataLoader(Stream(), 2)] == [[0, 1], [2, 3], [4]]
    parts = data.random_split(range(11), [0.5, 0.5])
    assert [len(part) for part in parts] == [6, 5] and sorted([*parts[0], *parts[1]]) == list(range(11))


def test_mistakes_are_named():
    with pytest.raises(RuntimeError, match=r"one shape, not \[\(1,\), \(2,\)\]"):
        list(data.DataLoader([np.ones(1), np.ones(2)], 2))
    with pytest.raises(ValueError, match="only one of shuffle, sampler"):
        data.DataLoader([1], shuffle=True, sampler=[0])
    with pytest.warns(UserWarning, match="this process loads the data"):
        data.DataLoader([1], num_workers=2)
