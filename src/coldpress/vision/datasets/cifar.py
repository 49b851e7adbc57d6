"""CIFAR-10 and CIFAR-100. Their files are pickles, which are read without running code."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from ..._formats.unpickler import Unpickler
from .utils import download_and_extract_archive
from .vision import Transform, VisionDataset

__all__ = ["CIFAR10", "CIFAR100"]  # fmt: skip


def _fields(path: Path, *names: str) -> list[Any]:
    if not path.is_file():
        raise RuntimeError(f"Dataset not found: there is no {path}. Pass download=True to fetch it")
    with open(path, "rb") as file:
        try:
            content = Unpickler("latin1").load(file)
            by_name = {key.decode() if isinstance(key, bytes) else key: value for key, value in content.items()}
            return [by_name[name] for name in names]
        except Exception as error:
            reason = f"{type(error).__name__}: {error!s:.200}"
            raise RuntimeError(f"{path} is damaged ({reason}). Delete it, and pass download=True") from None


def _batch(path: Path, label_key: str) -> tuple[np.ndarray[Any, Any], list[int]]:
    pixels, labels = _fields(path, "data", label_key)
    sound = isinstance(pixels, np.ndarray) and isinstance(labels, (list, np.ndarray))
    if not sound or (pixels.dtype, pixels.shape) != ("uint8", (len(labels), 3 * 32 * 32)):
        raise RuntimeError(f"{path} should hold a row of 3,072 bytes for each label")
    return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), list(map(int, labels))


class CIFAR10(VisionDataset):
    """Colour pictures, 32 by 32, of ten classes: 50,000 to train on and 10,000 to test."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename, tgz_md5 = "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    meta: ClassVar = {"filename": "batches.meta", "key": "label_names"}
    _label_key, _test_file = "labels", "test_batch"
    _train_files: tuple[str, ...] = tuple(f"data_batch_{number}" for number in range(1, 6))

    def __init__(
        self,
        root: Any,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train, folder = train, Path(self.root, self.base_folder)
        if download:
            self.download()
        batches = [
            _batch(folder / name, self._label_key) for name in (self._train_files if train else [self._test_file])
        ]
        self.data = np.concatenate([pixels for pixels, _ in batches])
        self.targets = [label for _, labels in batches for label in labels]
        (names,) = _fields(folder / self.meta["filename"], self.meta["key"])
        self.classes = [name.decode() if isinstance(name, bytes) else name for name in names]
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def download(self) -> None:
        names = (*self._train_files, self._test_file, self.meta["filename"])
        if not all(Path(self.root, self.base_folder, name).is_file() for name in names):
            download_and_extract_archive(self.url, self.root, filename=self.filename, md5=self.tgz_md5)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._transformed(Image.fromarray(self.data[index]), self.targets[index])

    def __len__(self) -> int:
        return len(self.data)


class CIFAR100(CIFAR10):
    """Like `CIFAR10`, with a hundred classes."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename, tgz_md5 = "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    meta: ClassVar = {"filename": "meta", "key": "fine_label_names"}
    _label_key, _test_file, _train_files = "fine_labels", "test", ("train",)
