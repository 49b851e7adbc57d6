"""Input pipelines that stream, run in parallel and resume exactly. PyTorch's `DataLoader` is in `utils.data`."""

from ._pictures import DecodePicture
from ._pipeline import Pipeline

__all__ = ["DecodePicture", "Pipeline"]  # fmt: skip
