"""Hosts made of network namespaces, joined by a switch that is in one more. Nothing outside them is touched."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

_SHELL = """#!/bin/sh
number=${{1##*.}}; shift
exec setsid --wait ip netns exec {name}-$number unshare --uts sh -c "hostname host$number; exec $*"
"""


def _ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def why_not():
    """What keeps this user from making hosts, if anything does."""
    if missing := [tool for tool in ("ip", "tc", "unshare", "setsid", "hostname") if not shutil.which(tool)]:
        return f"{missing[0]} is not installed"
    name = f"coldpress-trial-{os.getpid()}"
    try:
        _ip("netns", "add", name)
    except subprocess.CalledProcessError as error:
        return f"network namespaces cannot be made: {error.stderr.strip()}"
    _ip("netns", "delete", name)
    return None


class Hosts(contextlib.ExitStack):
    """They are numbered from 1. The launcher runs on the switch."""

    def __init__(self, count, folder):
        super().__init__()
        self.count, self.name, self.shell = count, f"coldpress-{os.urandom(4).hex()}", Path(folder, "remote-shell")
        self.switch = f"{self.name}-0"

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.close()
            raise
        return self

    def _build(self):
        self.shell.write_text(_SHELL.format(name=self.name))
        self.shell.chmod(0o755)
        for number in range(self.count + 1):
            _ip("netns", "add", space := f"{self.name}-{number}")
            self.callback(self._remove, number)
            if number:
                _ip("-n", self.switch, "link", "add", f"port{number}", "type", "veth", "peer", "eth0", "netns", space)
                _ip("-n", self.switch, "link", "set", f"port{number}", "master", "eth0", "up")
            else:
                _ip("-n", space, "link", "add", "eth0", "address", "02:00:00:00:00:fe", "type", "bridge")
            _ip("-n", space, "address", "add", f"10.77.0.{number or 254}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                _ip("-n", space, "link", "set", device, "up")

    def _remove(self, number):
        for pid in self.processes(number):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        _ip("netns", "delete", f"{self.name}-{number}")

    def processes(self, number):
        return [int(pid) for pid in _ip("netns", "pids", f"{self.name}-{number}").split()]

    def connect(self, number, is_connected):
        """A host that is cut off gets no error: what it sends is just lost."""
        _ip("-n", self.switch, "link", "set", f"port{number}", *(("master", "eth0") if is_connected else ("nomaster",)))

    def throttle(self, megabits):
        """What each host can send in a second."""
        for number in range(1, self.count + 1):
            shaping = ["root", "tbf", "rate", f"{megabits}mbit", "burst", "256kb", "latency", "200ms"]
            subprocess.run(
                ["tc", "-n", f"{self.name}-{number}", "qdisc", "replace", "dev", "eth0", *shaping], check=True
            )

    def bytes_sent(self, number):
        shown = _ip("-n", f"{self.name}-{number}", "-json", "-statistics", "link", "show", "eth0")
        return json.loads(shown)[0]["stats64"]["tx"]["bytes"]

    def command(self, launch):
        """`launch` is a command that ends in "launch". MPI is kept from finding that the hosts share their memory."""
        hosts = ",".join(f"10.77.0.{number}" for number in range(1, self.count + 1))
        options = ["-n", str(self.count), "--hosts", hosts, "--remote-shell", str(self.shell), "--interface", "eth0"]
        return ["ip", "netns", "exec", self.switch, "env", "UCX_TLS=tcp,self", "OMP_NUM_THREADS=1", *launch, *options]
