"""Where in the user's program an op was called."""

from __future__ import annotations

import os
import sys
import traceback
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _users_frame() -> Any:
    frame: Any = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def users_line() -> str:
    frame = _users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def users_stack() -> traceback.StackSummary:
    """The user's frames, outermost first."""
    frames = [
        pair for pair in traceback.walk_stack(_users_frame()) if not pair[0].f_code.co_filename.startswith(_PACKAGE)
    ]
    return traceback.StackSummary.extract(iter(frames[::-1]), lookup_lines=False)
