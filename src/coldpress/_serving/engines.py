"""What computes a version's answers: a library in the server's own process, or else the version's process."""

from __future__ import annotations

import abc
import contextlib
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .._native.bindings.coldpress_library import Library, LibraryError
from .._runtime.host import usable_memory
from .._runtime.native import get_num_threads
from .faults import Fault, Refusal
from .orders import Failed, Order, Prepared
from .pieces import full_pieces, in_pieces
from .settings import Recipe, Settings
from .signatures import Array, Signature

_LOAD_SECONDS = 3600
_STARVED_SECONDS, _STARVED_SHARE = 2, 0.1  # a process is starved if it gets less of a core for that long
_LEAST_PATIENCE = 120  # seconds, before a process that does not answer is taken to be stuck
_NO_MEMORY = 7  # a library's status


class LoadError(Exception):
    def __init__(self, failure: Failed) -> None:
        super().__init__(failure.message)
        self.may_pass = failure.may_pass


class Engine(abc.ABC):
    """Its methods block, and are called by one thread at a time."""

    kind: str
    is_brief = False  # whether a batch takes so little time that another thread would only add to it
    is_alive = True

    def __init__(self, prepared: Prepared) -> None:
        self.signatures, self.platform, self.notes = prepared.signatures, prepared.platform, prepared.notes

    @abc.abstractmethod
    def run(self, signature: Signature, arrays: Sequence[Array]) -> list[Array]:
        """It raises only `Refusal`."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def interrupt(self) -> None:  # noqa: B027
        """From any thread, end what it is computing, if that can be done."""


class _LibraryEngine(Engine):
    kind = "library"

    def __init__(self, prepared: Prepared, order: Order) -> None:
        super().__init__(prepared)
        assert prepared.example is not None
        self.is_brief, self._max_batch = prepared.is_brief, order.recipe.max_batch
        self._library = Library(order.library, threads=1 if self.is_brief else order.threads)
        self._library.max_memory = usable_memory() // 2  # a short request can ask for a very large product
        self._library.run(*prepared.example)

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        return self._library.run(*arrays)

    def run(self, signature: Signature, arrays: Sequence[Array]) -> list[Array]:
        try:
            if signature.unbatched or len(arrays[0]) <= self._max_batch:
                return self._run(arrays)
            return in_pieces(self._run, arrays, full_pieces(len(arrays[0]), self._max_batch))
        except LibraryError as error:
            raise Refusal(str(error), Fault.TOO_LARGE if error.status == _NO_MEMORY else Fault.BAD) from None
        except MemoryError:
            raise Refusal("there is not enough memory for the answer", Fault.TOO_LARGE) from None

    def close(self) -> None:
        self._library.close()


class _Child:
    def __init__(self, order: Order, priority: str) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-P", str(Path(__file__).with_name("child.py")), str(theirs.fileno()), priority]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
            self._connection = Connection(ours.detach())
        self._connection.send(sys.path)
        self._connection.send(order)

    def _seconds_used(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def starves(self) -> bool:
        """It waits until the process either speaks or starves."""
        used = 0.0
        with contextlib.suppress(OSError):
            while not self._connection.poll(_STARVED_SECONDS):
                before, used = used, self._seconds_used()
                if used - before < _STARVED_SHARE * _STARVED_SECONDS:
                    return True
        return False

    def reply(self, patience: float, message: Any = None) -> Any:
        """ChildProcessError says what became of a process that gives none."""
        try:
            if message is not None:
                self._connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            if self._connection.poll(patience):
                return self._connection.recv()
            fate = f"was stopped after {patience:.0f} seconds"
        except (EOFError, OSError):
            fate = ""
        self.close()
        code = self.process.returncode
        fate = fate or (f"was ended by signal {-code}" if code < 0 else f"ended with the code {code}")
        raise ChildProcessError(f"the model's process {fate}")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._connection.close()


class _ProcessEngine(Engine):
    kind = "compile"

    def __init__(self, prepared: Prepared, child: _Child, patience: float) -> None:
        super().__init__(prepared)
        self._child, self._patience = child, patience

    @property
    def is_alive(self) -> bool:  # type: ignore[override]
        return self._child.process.poll() is None

    def run(self, signature: Signature, arrays: Sequence[Array]) -> list[Array]:
        try:
            reply = self._child.reply(self._patience, (signature.name, arrays))
        except ChildProcessError as error:
            raise Refusal(f"{error}, and is being started again", Fault.UNAVAILABLE) from None
        if isinstance(reply, Refusal):
            raise reply
        return reply

    def close(self) -> None:
        self._child.close()

    def interrupt(self) -> None:
        self._child.process.kill()


class Loader:
    """Loads one version at a time."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._is_stopped = settings, False
        self._child: _Child | None = None

    def load(self, path: Path, recipe: Recipe, is_polite: bool) -> Engine:
        """A polite load takes only time that nothing else wants, or if there is none, a tenth of a core."""
        settings = self._settings
        order = Order(path, recipe, settings.device, settings.threads or get_num_threads(), None)
        try:
            if settings.device != "cpu":
                return self._engine(order, is_polite)
            with tempfile.TemporaryDirectory(prefix="coldpress-serve-") as folder:  # what is mapped outlives its name
                try:
                    return self._engine(order._replace(library=Path(folder, "model.so")), is_polite)
                except LibraryError:
                    return self._engine(order, is_polite)
        except OSError as error:
            raise LoadError(Failed(f"{path} was not loaded: {error}", may_pass=True)) from None

    def _start(self, order: Order, priority: str) -> _Child:
        child = self._child = _Child(order, priority)
        if self._is_stopped:
            self.stop()
        return child

    def _engine(self, order: Order, is_polite: bool) -> Engine:
        child = self._start(order, "idle" if is_polite else "normal")
        if is_polite and child.starves():  # only root could raise its priority
            child.close()
            child = self._start(order, "low")
        prepared = child.reply(_LOAD_SECONDS)
        self._child = None
        if isinstance(prepared, Prepared) and prepared.example is None:
            return _ProcessEngine(prepared, child, max(_LEAST_PATIENCE, 2 * self._settings.timeout))
        child.close()
        if isinstance(prepared, Failed):
            raise LoadError(prepared)
        return _LibraryEngine(prepared, order)

    def stop(self) -> None:
        """From any thread. The load in progress fails."""
        self._is_stopped = True
        if (child := self._child) is not None:
            child.process.kill()
