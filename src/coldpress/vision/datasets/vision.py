"""The base of the data sets, and one of noise."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..._core.random import Generator
from ..._ops.sampling import randint, randn
from ...utils.data import Dataset
from ..transforms.functional import to_pil_image

__all__ = ["FakeData", "VisionDataset"]  # fmt: skip
Transform = Callable[..., Any] | None


class _Separately:
    def __init__(self, transform: Transform, target_transform: Transform) -> None:
        self.transform, self.target_transform = transform, target_transform

    def __call__(self, input: Any, target: Any) -> tuple[Any, Any]:
        input = input if self.transform is None else self.transform(input)
        return input, target if self.target_transform is None else self.target_transform(target)


class VisionDataset(Dataset[Any]):
    """Pairs of a picture and a target. `transforms` takes both; `transform` and `target_transform` take one each."""

    def __init__(
        self,
        root: Any = None,
        transforms: Transform = None,
        transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:
        if transform is not None or target_transform is not None:
            if transforms is not None:
                raise ValueError("give either transforms, or transform and target_transform, but not both")
            transforms = _Separately(transform, target_transform)
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms, self.transform, self.target_transform = transforms, transform, target_transform

    def _transformed(self, input: Any, target: Any) -> tuple[Any, Any]:
        return _Separately(self.transform, self.target_transform)(input, target)  # programs replace these later

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def extra_repr(self) -> str:
        return f"Split: {'Train' if self.train else 'Test'}" if hasattr(self, "train") else ""

    def __repr__(self) -> str:
        facts = {"Number of datapoints": len(self), "Root location": self.root, "Transform": self.transform}
        lines = [f"{name}: {value}" for name, value in facts.items() if value is not None]
        return "\n    ".join([f"Dataset {type(self).__name__}", *"\n".join([*lines, self.extra_repr()]).splitlines()])


class FakeData(VisionDataset):
    """Pictures of noise with random classes. Each depends only on its index."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform = None,
        target_transform: Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if index >= self.size:
            raise IndexError(f"FakeData: index {index} is out of range for {self.size} samples")
        generator = Generator().manual_seed(index + self.random_offset)
        noise = randn(self.image_size, generator=generator) % 1
        return self._transformed(to_pil_image(noise), randint(self.num_classes, (), generator=generator).item())

    def __len__(self) -> int:
        return self.size
