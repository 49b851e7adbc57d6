"""Running Python in a process of its own."""

import os
import subprocess
import sys
import textwrap


def python(code, timeout=120, **environment):
    """What the code prints. It must succeed, without a word on standard error."""
    command = [sys.executable, "-c", "import coldpress as T\n" + textwrap.dedent(code)]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=timeout)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout.strip()
