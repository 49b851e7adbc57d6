"""Data sets, and the loader that draws batches from them."""

from ._collate import default_collate
from ._datasets import Dataset, IterableDataset, Subset, TensorDataset, random_split
from ._loader import DataLoader
from ._samplers import BatchSampler, RandomSampler, Sampler, SequentialSampler

__all__ = [
    "BatchSampler", "DataLoader", "Dataset", "IterableDataset", "RandomSampler", "Sampler", "SequentialSampler",
    "Subset", "TensorDataset", "default_collate", "random_split",
]  # fmt: skip
