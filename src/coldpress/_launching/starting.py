"""The `mpiexec` command for a job."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence

from .._formats.errors import InputError, MissingExtra
from .._formats.extras import required
from .._ranks import environment


@dataclasses.dataclass(frozen=True)
class Job:
    command: Sequence[str]  # Python's arguments
    ranks: int
    hosts: str | None = None
    max_restarts: int = 0
    timeout: float | None = None
    silence: float | None = None
    start_timeout: float = 120
    remote_shell: str | None = None
    interface: str | None = None
    mpi_options: Sequence[str] = ()

    def variables(self) -> dict[str, str]:
        given = {environment.TIMEOUT: self.timeout, environment.SILENCE: self.silence}
        variables = {name: f"{value:g}" for name, value in given.items() if value is not None}
        if self.interface is not None:  # for each of the libraries that an MPI may send through
            names = ("UCX_NET_DEVICES", "FI_TCP_IFACE", "OMPI_MCA_btl_tcp_if_include", "NCCL_SOCKET_IFNAME")
            variables |= {name: os.environ.get(name, self.interface) for name in names}
        return variables


def places(hosts: str, ranks: int) -> list[tuple[str, int]]:
    """Each host and its number of ranks. Those that are given no number share the rest equally."""
    matches = [
        re.fullmatch(r"(\w[\w.@-]*)(?::(\d{1,6}))?", text, re.ASCII) for text in re.split(r"[,\s]+", hosts) if text
    ]
    if not matches or not all(matches):
        raise InputError(f"--hosts must be like `first,second` or `first:4,second:2`, not {hosts!r}")
    given = [(match[1], match[2] and int(match[2])) for match in matches if match]
    left, sharing = ranks - sum(count or 0 for _, count in given), sum(count is None for _, count in given)
    if left < 0 or (left and not sharing):
        raise InputError(f"--hosts places {ranks - left} ranks, but -n asks for {ranks}")
    shares = iter([left // sharing + (number < left % sharing) for number in range(sharing)])
    placed = [(name, next(shares) if count is None else count) for name, count in given]
    return [(name, count) for name, count in placed if count]


def _program() -> str:
    """The one that came with the MPI library, which mpi4py also looks for beside Python first."""
    required("mpi4py", "distributed")
    found = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")
    if found is None:
        raise MissingExtra("this needs mpiexec: pip install 'coldpress[distributed]', or load your cluster's MPI")
    return found


def mpiexec(job: Job, variables: Sequence[str]) -> list[str]:
    """Up to the command. `variables` name those of the environment that every rank must have."""
    program, words = _program(), ["-n", str(job.ranks)]
    hosts = job.hosts and ",".join(f"{name}:{count}" for name, count in places(job.hosts, job.ranks))
    shell = job.remote_shell and shutil.which(job.remote_shell)
    if job.remote_shell and not shell:
        raise InputError(f"--remote-shell: there is no program {job.remote_shell!r}")
    version = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    if re.search("Open ?MPI|OpenRTE", version):
        passed = {*variables, *(name for name in os.environ if name.startswith(("COLDPRESS_", "PYTHON", "OMP_")))}
        words += ["--oversubscribe", "--bind-to", "none", *(word for name in sorted(passed) for word in ("-x", name))]
        words += ["--host", hosts] if hosts else []
        words += ["--mca", "plm_rsh_agent", os.path.abspath(shell)] if shell else []
    else:
        words += ["-hosts", hosts] if hosts else []
        words += ["-launcher", "rsh", "-launcher-exec", os.path.abspath(shell)] if shell else []
        words += ["-iface", job.interface] if job.interface else []
    return [program, *words, *job.mpi_options]
