"""Tuned kernels. Importing a back end registers them with their primitives."""

from . import cpu
