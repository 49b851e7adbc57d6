"""MNIST, and the data sets that copy its format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image

from ..._core.interop import copy_of_array, peek
from ..._formats.idx import read_idx
from .utils import download_and_extract_archive
from .vision import Transform, VisionDataset

__all__ = ["KMNIST", "MNIST", "FashionMNIST"]  # fmt: skip
_FILES = [f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _resources(*checksums: str) -> list[tuple[str, str]]:
    return list(zip(_FILES, checksums))


class MNIST(VisionDataset):
    """Handwritten digits, 28 by 28: 60,000 to train on and 10,000 to test. The files may be gzipped or not."""

    mirrors: ClassVar = ["https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"]
    resources: ClassVar = _resources(
        *("f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"),
        *("9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"),
    )
    classes: ClassVar = [f"{number} - {word}" for number, word in enumerate(_DIGITS)]

    def __init__(
        self,
        root: Any,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        paths = [self._find(name) for name in (_FILES[:2] if train else _FILES[2:])]
        if missing := [path for path in paths if not path.is_file()]:
            raise RuntimeError(f"Dataset not found: there is no {missing[0]}. Pass download=True to fetch it")
        images, labels = map(read_idx, paths)
        if (images.ndim, images.dtype, labels.shape) != (3, "uint8", images.shape[:1]):
            raise RuntimeError(
                f"{self.raw_folder} should hold pictures of bytes with one label each, "
                f"not {images.dtype} of shape {images.shape} with labels of shape {labels.shape}"
            )
        self.data, self.targets = copy_of_array(images), copy_of_array(labels.astype("int64"))

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def _find(self, name: str) -> Path:
        zipped = Path(self.raw_folder, name)
        return zipped if zipped.is_file() and not zipped.with_suffix("").is_file() else zipped.with_suffix("")

    def download(self) -> None:
        """Fetch the files that are missing, from the first mirror that has each."""
        for name, md5 in self.resources:
            failures = []
            for mirror in self.mirrors:
                if not self._find(name).is_file():
                    try:
                        download_and_extract_archive(mirror + name, self.raw_folder, filename=name, md5=md5)
                    except RuntimeError as error:
                        failures.append(str(error))
            if not self._find(name).is_file():
                raise RuntimeError("\n".join(failures))

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._transformed(Image.fromarray(peek(self.data[index]).copy()), int(self.targets[index]))

    def __len__(self) -> int:
        return len(self.data)


class FashionMNIST(MNIST):
    """Zalando's ten kinds of clothing."""

    mirrors: ClassVar = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources: ClassVar = _resources(
        *("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe"),
        *("bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"),
    )
    classes: ClassVar = [
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    ]  # fmt: skip


class KMNIST(MNIST):
    """Ten cursive Japanese characters."""

    mirrors: ClassVar = ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"]
    resources: ClassVar = _resources(
        *("bdb82020997e1d708af4cf47b453dcf7", "e144d726b3acfaa3e44228e80efcd344"),
        *("5c965bf0a639b31b8f53240b1b52f4d7", "7320c461ea6c1c855c0b718fb2a4b134"),
    )
    classes: ClassVar = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
