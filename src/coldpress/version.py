"""What this build was made with."""

from ._base.version import __version__

__all__ = ["__version__", "cuda", "hip"]
cuda = hip = None
