"""Dtypes, sizes, layouts, settings and the target description."""
