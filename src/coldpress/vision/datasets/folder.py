"""Data sets that are a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image

from ..._formats.images import open_image
from .vision import Transform, VisionDataset

__all__ = [
    "IMG_EXTENSIONS", "DatasetFolder", "ImageFolder", "default_loader", "find_classes", "has_file_allowed_extension",
    "is_image_file", "make_dataset", "pil_loader",
]  # fmt: skip
IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_Test = Callable[[str], bool] | None


def has_file_allowed_extension(filename: str, extensions: Any) -> bool:
    return filename.lower().endswith(extensions if isinstance(extensions, str) else tuple(extensions))


def is_image_file(filename: str) -> bool:
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def pil_loader(path: Any) -> Image.Image:
    """The picture in a file, as RGB."""
    with open(path, "rb") as file:
        try:
            return open_image(file).convert("RGB")
        except Image.UnidentifiedImageError:
            raise
        except (OSError, SyntaxError, ValueError) as error:  # Pillow's message does not say which file
            raise OSError(f"{path} cannot be read: {error}") from error


default_loader = pil_loader


def find_classes(directory: Any) -> tuple[list[str], dict[str, int]]:
    """The names of the folders in `directory`, in order, and the number of each."""
    with os.scandir(directory) as entries:
        classes = sorted(entry.name for entry in entries if entry.is_dir())
    if not classes:
        raise FileNotFoundError(f"Couldn't find any class folder in {directory}: each class needs a folder of its own")
    return classes, {name: index for index, name in enumerate(classes)}


def _listings(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Each folder at or below `folder`, with its files. Links are followed, except back to a folder above."""
    if (real := os.path.realpath(folder)) not in above:
        _, folders, files = next(os.walk(folder), (folder, [], []))
        yield folder, sorted(files)
        for name in folders:
            yield from _listings(os.path.join(folder, name), (*above, real))


def make_dataset(
    directory: Any,
    class_to_idx: dict[str, int] | None = None,
    extensions: Any = None,
    is_valid_file: _Test = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """The path and class of each sample."""
    directory = os.path.expanduser(directory)
    class_to_idx = find_classes(directory)[1] if class_to_idx is None else class_to_idx
    if not class_to_idx or (extensions is None) == (is_valid_file is None):
        raise ValueError("make_dataset: give at least one class, and exactly one of extensions and is_valid_file")

    def is_sample(path: str) -> bool:
        if is_valid_file is not None:
            return is_valid_file(path)
        # macOS puts a file "._name" beside each file that it copies or zips, which is no picture.
        return has_file_allowed_extension(path, extensions) and not os.path.basename(path).startswith("._")

    found = {}
    for name in sorted(class_to_idx):
        listings = sorted(_listings(os.path.join(directory, name), (os.path.realpath(directory),)))
        found[name] = list(
            filter(is_sample, (os.path.join(folder, file) for folder, files in listings for file in files))
        )
    if not allow_empty and (empty := [name for name, paths in found.items() if not paths]):
        endings = "" if extensions is None else f" The endings that count are {extensions}."
        raise FileNotFoundError(f"Found no valid file for the classes {', '.join(empty)} in {directory}.{endings}")
    return [(path, class_to_idx[name]) for name, paths in found.items() for path in paths]


class DatasetFolder(VisionDataset):
    """`root/CLASS/.../FILE`, each read by `loader`. A subclass may replace `find_classes` or `make_dataset`."""

    make_dataset = staticmethod(make_dataset)

    def __init__(
        self,
        root: Any,
        loader: Callable[[str], Any],
        extensions: Any = None,
        transform: Transform = None,
        target_transform: Transform = None,
        is_valid_file: _Test = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        options = {"allow_empty": True} if allow_empty else {}  # older subclasses do not take it
        self.samples = self.make_dataset(
            self.root, class_to_idx=self.class_to_idx, extensions=extensions, is_valid_file=is_valid_file, **options
        )
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: Any) -> tuple[list[str], dict[str, int]]:
        return find_classes(directory)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._transformed(self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """`root/CLASS/.../PICTURE`, each as an RGB image."""

    def __init__(
        self,
        root: Any,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: _Test = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
