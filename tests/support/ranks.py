"""Running programs as jobs of several ranks. Starting a job is slow, so one program holds many cases."""

import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "distributed" / "programs"
MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(filter(None, [str(PROGRAMS.parents[1]), os.environ.get("PYTHONPATH")]))}


def run(*command, timeout=300, **options):
    environment = os.environ | ENVIRONMENT | options.pop("env", {})
    words = [str(word) for word in command]
    return subprocess.run(
        words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, **options
    )


def launch_command(*arguments):
    return [sys.executable, "-m", "coldpress", "launch", *map(str, arguments)]


def launch(*arguments, **options):
    return run(*launch_command(*arguments), **options)


def cases_of(program):
    return re.findall(r"^def case_(\w+)", (PROGRAMS / program).read_text(), re.M)


def results(program, ranks, cases=(), **options):
    """By case, what it returned on each rank. They are by default all of the program's, and must all pass."""
    with tempfile.TemporaryDirectory() as folder:
        job = run(MPIEXEC, "-n", ranks, sys.executable, PROGRAMS / program, folder, *cases, timeout=900, **options)
        found = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("outcomes-*"))]
    cases = cases or cases_of(program)
    errors = [outcomes[case]["error"] for case in cases for outcomes in found if "error" in outcomes.get(case, {})]
    assert not errors, errors[0]
    assert job.returncode == 0 and len(found) == ranks, job.stdout + job.stderr
    return {case: [outcomes[case]["result"] for outcomes in found] for case in cases}


def run_cases(namespace, backend=None):
    """The main function of a program. Each case is given a folder that all ranks share."""
    import datetime

    import coldpress
    import coldpress.distributed as dist
    from coldpress._compiler import history

    history.VERIFY_EACH_PASS = True
    dist.init_process_group(backend, timeout=datetime.timedelta(seconds=300))
    folder, rank, outcomes = Path(sys.argv[1]), dist.get_rank(), {}
    for name in sys.argv[2:] or [name[5:] for name in namespace if name.startswith("case_")]:
        coldpress.manual_seed(0)
        try:
            outcomes[name] = {"result": namespace[f"case_{name}"](folder / name)}
        except BaseException:
            outcomes[name] = {"error": traceback.format_exc()}
        (folder / f"outcomes-{rank}").write_text(json.dumps(outcomes))


class raises:
    """`pytest.raises`, which takes long to import."""

    def __init__(self, kind, pattern):
        self.kind, self.pattern = kind, pattern

    def __enter__(self):
        pass

    def __exit__(self, kind, error, _):
        assert kind is not None, f"no {self.kind.__name__} was raised"
        return isinstance(error, self.kind) and bool(re.search(self.pattern, str(error)))
