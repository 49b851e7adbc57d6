"""Checkpoints that all ranks write together, each its own shards, and that load on any number of ranks."""

from . import state_dict, stateful
from ._folder import CheckpointException
from ._trees import FileSystemReader, FileSystemWriter, exists, load, save

__all__ = ["CheckpointException", "FileSystemReader", "FileSystemWriter", "exists", "load", "save"]
