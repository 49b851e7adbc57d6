import collections

import numpy as np
import pytest
import torch

import coldpress as T
from coldpress.utils import data

Pair = collections.namedtuple("Pair", "left right")


def plain(batch):
    if isinstance(batch, (T.Tensor, torch.Tensor)):
        return str(batch.dtype).split(".")[1], batch.tolist()
    if isinstance(batch, collections.abc.Mapping):
        return type(batch), {key: plain(value) for key, value in batch.items()}
    return batch if isinstance(batch, (str, int, float)) else (type(batch), [plain(part) for part in batch])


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
    with pytest.raises(ValueError, match="batch_size cannot be changed"):
        data.DataLoader([1]).batch_size = 2
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(data.DataLoader([1], collate_fn=lambda batch: next(iter(()))))


@pytest.mark.parametrize(
    "code",
    [
        *("DataLoader([1], num_workers=-1)", "DataLoader([1], timeout=-1)", "DataLoader([1], prefetch_factor=2)"),
        *("DataLoader([1], persistent_workers=True)", "DataLoader([1], 0)", "DataLoader([], shuffle=True)"),
        *("DataLoader([1], None, drop_last=True)", "DataLoader([1], num_workers=1, multiprocessing_context='x')"),
        *("RandomSampler([1], 1)", "RandomSampler([1], num_samples=-1)", "WeightedRandomSampler([[1]], 1)"),
        *("ConcatDataset([])", "ConcatDataset([[1]])[-2]", "ConcatDataset([[1]])[1]", "StackDataset([1], [1, 2])"),
        *("StackDataset()", "DistributedSampler([1], 2, 2)", "default_collate([None])", "list(ChainDataset([[1]]))"),
    ],
)
def test_mistakes_raise_what_pytorch_raises(code):
    with pytest.raises(Exception) as theirs:
        eval(code, vars(torch.utils.data).copy())
    with pytest.raises(theirs.type):
        eval(code, vars(data).copy())


class Batched:
    def __len__(self):
        return 5

    def __getitems__(self, indices):
        return [100 * len(indices) + index for index in indices]


@pytest.mark.parametrize(
    "code",
    [
        "list(DataLoader(ConcatDataset([range(2), [], range(5, 8)]) + Subset(range(9), [8, 0]), 3))",
        "ConcatDataset([range(2), range(5, 8)])[-3]",
        "list(DataLoader(StackDataset(a=Batched(), b=Subset(Batched(), [4, 3, 2, 1, 0])), 2))",
        "list(DataLoader(StackDataset(range(3), 'abc'), None))",
        "[list(DistributedSampler(range(n), 3, r, False, 0, drop)) for n in (1, 7) for r in (0, 2) for drop in (0, 1)]",
        "default_convert([np.ones(2), np.float32(1), (1, 'a'), Pair(np.int8(1), 2.0), {'a': np.bool_(1)}])",
        "default_collate([collections.OrderedDict(a=np.float32(i), b=True, c=[i, 0.5], d=range(2)) for i in (1, 2)])",
        "default_collate([collections.UserDict(a=np.ones((), 'u1'), b=np.float64(1), c=np.str_('a'))] * 2)",
    ],
)
def test_results_are_pytorchs(code):
    assert plain(eval(code, globals() | vars(data))) == plain(eval(code, globals() | vars(torch.utils.data)))


def test_random_samplers():
    assert sorted(data.SubsetRandomSampler([5, 7, 9])) == [5, 7, 9]
    draws = list(data.WeightedRandomSampler([1, 0, 3], 2000))
    assert draws.count(1) == 0 and 1400 < draws.count(2) < 1600
    assert sorted(data.WeightedRandomSampler([1, 0, 3, 1], 3, replacement=False)) == [0, 2, 3]
    shares = [data.DistributedSampler(range(20), 2, rank) for rank in (0, 1)]
    first = list(shares[0])
    assert sorted(first + list(shares[1])) == list(range(20))
    shares[0].set_epoch(1)
    assert list(shares[0]) != first


def test_a_subclass_of_subset_sees_each_sample():
    class Doubled(data.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert [batch.tolist() for batch in data.DataLoader(Doubled(range(9), [1, 4]), 2)] == [[2, 8]]
