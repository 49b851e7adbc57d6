"""Anomaly mode: an error in a backward pass, or a NaN that it makes, names the forward line behind it."""

from __future__ import annotations

import contextlib

from .._core.state import thread


def _set(checks: tuple[bool] | None) -> None:
    type(thread).anomaly_checks = checks  # on the class, so that it holds for every thread


def is_anomaly_enabled() -> bool:
    return thread.anomaly_checks is not None


def is_anomaly_check_nan_enabled() -> bool:
    return thread.anomaly_checks != (False,)


class detect_anomaly(contextlib.ContextDecorator):
    """Anomaly mode, within a `with` block. Both the forward and the backward pass must be inside. It is slow."""

    def __init__(self, check_nan: bool = True) -> None:
        self._checks = (bool(check_nan),)

    def __enter__(self) -> None:
        self._before = thread.anomaly_checks
        _set(self._checks)

    def __exit__(self, *_: object) -> None:
        _set(self._before)


class set_detect_anomaly:
    """Turns anomaly mode on or off at once. As a context manager, it also restores the earlier setting."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = thread.anomaly_checks
        _set((bool(check_nan),) if mode else None)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _set(self._before)
