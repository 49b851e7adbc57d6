"""Running a PyTorch program as `python` would."""

from __future__ import annotations

import os
import runpy
import sys
import types
from collections.abc import Sequence

from .. import _aliases
from .text import INTERRUPTED


def run(script: str, arguments: Sequence[str], is_module: bool) -> None:
    """An exception that the program does not catch is shown from its own first frame, and the exit code is 1."""
    sys.argv[:] = [script, *arguments]
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(script))
    _aliases.install()
    _aliases.pass_to_children()
    try:
        if is_module:
            runpy._run_module_as_main(script)  # type: ignore[attr-defined]
        else:
            _run_file(script)
    except (Exception, KeyboardInterrupt) as error:
        if name := _aliases.lacking(error):
            error.add_note(f"Coldpress does not have {name}. Its porting guide lists what it has.")
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.last_value = error  # as `python` sets it; a rank that sees it does not wait for the others
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        raise SystemExit(INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1) from None


def _run_file(script: str) -> None:
    """In a `__main__` that outlives the run, since threads and exit handlers may still pickle its classes."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path = os.path.abspath(script)
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(main))
