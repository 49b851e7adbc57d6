"""`coldpress launch`, and what a job does when a rank fails."""

import contextlib
import io
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from support import hosts, ranks
from support.commands import command

import coldpress
from coldpress._launching import keeper, starting
from coldpress._launching.output import Merged
from coldpress._runtime import host
from coldpress._tasks.jobs import SAMPLE_DATA

full = pytest.mark.full
FAULTS, RESUMABLE = ranks.PROGRAMS / "faults.py", ranks.PROGRAMS / "resumable.py"


def written(folder, code):
    (path := folder / "a script.py").write_text(code)
    return path


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def started(command):
    """The launcher takes its ranks with it."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([str(word) for word in command], env=os.environ | ranks.ENVIRONMENT, **options) as job:
        try:
            yield job
        finally:
            job.kill()


def test_ranks_get_their_variables_cores_and_arguments(tmp_path, monkeypatch):
    code = """import json, os, sys
names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE TORCHELASTIC_RESTART_COUNT OMP_NUM_THREADS".split()
print(json.dumps([[int(os.environ[name]) for name in names], sys.argv[1:], list(os.sched_getaffinity(0))]))
sys.stderr.write("no end of line")
"""
    for name in ("OMP_NUM_THREADS", "COLDPRESS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    arguments = ["-n", ":", "", "$HOME; 'a' \"b\"", "--help", "图"]
    job = ranks.launch("-n", 2, written(tmp_path, code), *arguments)
    assert (job.returncode, sorted(job.stderr.splitlines())) == (0, ["[0] no end of line", "[1] no end of line"])
    first, second = (json.loads(line[4:]) for line in sorted(job.stdout.splitlines()))
    threads = max(1, host.usable_processors() // 2)
    assert first[:2] == [[0, 2, 0, 2, 0, threads], arguments] and second[0] == [1, 2, 1, 2, 0, threads]
    assert set(first[2]).isdisjoint(second[2]) or keeper.share_of_cores(0, 2) is None


def test_lines_of_different_ranks_never_mix():
    merged = Merged(file := io.BytesIO(), {0: b"[0] ", 1: b"[1] "})
    for rank, content in ((0, b"one "), (1, b"two\n\nthr"), (0, b"four\n\r10%\r20%"), (2, b"unseen\n")):
        merged.add(rank, content)
    merged.release(everything=True)
    assert file.getvalue() == b"[1] two\n[1] \n[0] one four\n[1] thr\n\r[0] 10%\r[0] 20%\n"


def test_hosts_share_the_ranks():
    assert starting.places("a, b:1,me@c.d", 6) == [("a", 3), ("b", 1), ("me@c.d", 2)]
    assert starting.places("a,b,c", 2) == [("a", 1), ("b", 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-n 2 missing.py", "missing.py: there is no such file"),
        ("-n 0 a.py", "0 is not in the range"),
        ("-n 2 --timeout nan a.py", "not a positive number"),
        ("-n 2 --hosts a:3 a.py", "--hosts places 3 ranks, but -n asks for 2"),
        ("-n 2 --hosts=-oProxyCommand=x a.py", "--hosts must be like"),
        ("-n 2 --hosts a;b a.py", "--hosts must be like"),
        ("-n 2 --hosts a --remote-shell no-such-program a.py", "there is no program 'no-such-program'"),
        ("-n 2 --gpus 1 a.py", "--gpus goes only with --kubernetes"),
    ],
)
def test_bad_options(arguments, message, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: pytest.fail(f"{command} was started"))
    result = command("launch", *arguments.split())
    assert result.exit_code in (1, 2) and message in result.output


@pytest.mark.parametrize(
    ("fault", "options", "messages"),
    [
        pytest.param("raises", [], ["rank 1 on ", "status 1: KeyError: 'no such sample'"], marks=full),
        ("ends", [], ["rank 0 waited for rank 1 in all_reduce(SUM)", "Rank 1 has reached the end of its program"]),
        pytest.param("receives", [], ["which can never end", "in recv of float32[1]"], marks=full),
        pytest.param("stalls", ["--timeout", 10], ["after 10 s. Rank 1 is busy at", "in load_slowly"], marks=full),
        pytest.param("freezes", ["--silence", 5], ["waited for rank 1", "heard nothing for 5 s"], marks=full),
        pytest.param("absent", ["--timeout", 3], ["not all of the ranks had called it after 3 s"], marks=full),
    ],
)
def test_a_fault_stops_the_job_with_its_rank_and_cause(fault, options, messages):
    job = ranks.launch("-n", 2, *options, FAULTS, fault, timeout=120)
    last = job.stderr.splitlines()[-1]
    assert job.returncode == 1 and last.startswith("Error: ") and all(text in last for text in messages), last


def require_like_an_unbroken_run(folder, unbroken):
    ours, theirs = (coldpress.load(each / "weights.pt") for each in (folder, unbroken))
    assert all(coldpress.equal(ours[name], theirs[name]) for name in theirs)
    for steps in (range(5), range(5, 10)):
        seen = [
            word for step in steps for path in folder.glob(f"samples-{step}-*") for word in path.read_text().split()
        ]
        assert sorted(map(int, seen)) == list(range(70))


def unbroken_run(tmp_path, count):
    """Under plain `mpiexec`."""
    (folder := tmp_path / "unbroken").mkdir()
    job = ranks.run(ranks.MPIEXEC, "-n", count, sys.executable, RESUMABLE, folder)
    assert (job.returncode, job.stderr) == (0, "")
    return folder


def test_a_killed_rank_is_named_and_the_job_goes_on_from_its_checkpoint(tmp_path):
    job = ranks.launch("-n", 2, "--max-restarts", 1, RESUMABLE, tmp_path, "kill")
    assert job.returncode == 0 and "[1] starting at step 6" in job.stdout
    assert "Warning: rank 1 on " in job.stderr and "was killed by SIGKILL" in job.stderr
    require_like_an_unbroken_run(tmp_path, unbroken_run(tmp_path, 2))


@full
def test_restarts_run_out(tmp_path):
    job = ranks.launch("-n", 2, "--max-restarts", 1, written(tmp_path, "import os; exit(3 * int(os.environ['RANK']))"))
    assert job.returncode == 3 and job.stderr.count("exited with status 3") == 2 and "restart 1 of 1" in job.stderr


def is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_reaches_every_rank_once_and_none_is_left(tmp_path, number):
    code = """import os, signal, sys, time
heard = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: heard.append(number))
print(os.getpid())
while not heard:
    time.sleep(0.01)
time.sleep(1)
sys.exit(f"heard {heard}")
"""
    with started(ranks.launch_command("-n", 2, "--max-restarts", 3, written(tmp_path, code))) as job:
        pids = [int(job.stdout.readline().split()[1]) for _ in range(2)]
        job.send_signal(number)
        errors = job.communicate(timeout=60)[1]
    until(lambda: not any(map(is_alive, pids)))
    if number != signal.SIGKILL:
        assert (
            job.returncode == 128 + number and errors.count(f"heard [{int(number)}]") == 2 and "restart" not in errors
        )


@full
def test_a_pytorch_script_with_loader_workers(tmp_path):
    code = """import torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch.utils.data.distributed import DistributedSampler
dist.init_process_group(backend="gloo", init_method="env://")
model, data = DistributedDataParallel(torch.nn.Linear(1, 1)), torch.arange(8.0)[:, None]
for x in DataLoader(data, 2, sampler=DistributedSampler(data), num_workers=2):
    model(x).sum().backward()
print(model.module.weight.grad.item())
dist.destroy_process_group()
"""
    job = ranks.launch("-n", 2, "-m", "coldpress", "run", written(tmp_path, code))
    assert (job.returncode, sorted(job.stdout.splitlines()), job.stderr) == (0, ["[0] 14.0", "[1] 14.0"], "")


@full
@pytest.mark.parametrize("number", [0, 1])
def test_the_manuals_scripts_run_on_three_ranks(tmp_path, number):
    page = (ranks.PROGRAMS.parents[2] / "docs" / "distributed.md").read_text("utf-8")
    code = re.findall(r"```python\n(.*?)```", page, re.S)[number]
    job = ranks.launch("-n", 3, written(tmp_path, code), cwd=tmp_path)
    assert (job.returncode, job.stderr) == (0, "")


def train(out, *options):
    words = ["train", "--data", SAMPLE_DATA, "--out", out, "--model", "lenet", "--epochs", 2, *options]
    return [sys.executable, "-m", "coldpress", *words]


@full
def test_workers_train_stop_and_go_on(tmp_path):
    whole = ranks.run(*train(tmp_path / "whole", "--workers", 2))
    assert whole.returncode == 0 and whole.stdout.count("epoch 2/2: loss") == 1, whole.stderr
    assert json.loads((tmp_path / "whole" / "metrics.json").read_text())["test_accuracy"] > 0.7
    with started(train(tmp_path / "parts", "--workers", 2)) as job:
        while "epoch 1/2: loss" not in (line := job.stdout.readline()):
            assert line
        job.send_signal(signal.SIGINT)
        errors = job.communicate(timeout=60)[1]
    assert job.returncode == 130 and "Stopped after" in errors and "rank" not in errors
    assert ranks.run(*train(tmp_path / "parts", "--workers", 2, "--resume")).returncode == 0
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts")}) == 1
    refused = ranks.run(*train(tmp_path / "none", "--workers", 3, "--batch-size", 2))
    assert (refused.returncode, refused.stderr) == (
        1,
        "Error: 3 workers cannot share batches of 2; raise --batch-size\n",
    )


def test_workers_follow_the_same_path_as_one_process(tmp_path):
    (network := tmp_path / "net.py").write_text("""from coldpress import nn
def make():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 10))
""")
    options = ["--model", f"{network}:make", "--epochs", "1", "--batch-size", "449", "--no-augment"]
    job = ranks.run(*train(tmp_path / "two", *options, "--workers", 2))
    assert job.returncode == 0, job.stderr
    assert command(*train(tmp_path / "one", *options)[3:]).exit_code == 0
    one, two = (coldpress.load(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    for name in ("2.weight", "2.running_var", "4.weight"):  # a blank pixel's weights follow rounding errors
        coldpress.testing.assert_close(two[name], one[name], rtol=1e-3, atol=1e-4)


@pytest.fixture
def four_hosts(tmp_path):
    if reason := hosts.why_not():
        pytest.skip(reason)
    with hosts.Hosts(4, tmp_path) as made:
        yield made


@full
def test_four_hosts_survive_a_killed_rank(tmp_path, four_hosts):
    job = ranks.run(*four_hosts.command(ranks.launch_command()), "--max-restarts", 1, RESUMABLE, tmp_path, "kill")
    assert job.returncode == 0 and "rank 3 on host4 was killed by SIGKILL" in job.stderr, job.stderr
    assert min(map(four_hosts.bytes_sent, (1, 2, 3, 4))) > 10 * 1.5 * 60_000 * 4  # the gradients did cross the links
    require_like_an_unbroken_run(tmp_path, unbroken_run(tmp_path, 4))


@full
def test_four_hosts_survive_a_cut_link(tmp_path, four_hosts):
    with started(
        [*four_hosts.command(ranks.launch_command()), "--max-restarts", 3, RESUMABLE, tmp_path, "wait"]
    ) as job:
        until((tmp_path / "waiting").exists)
        four_hosts.connect(4, False)
        cut_off, cut_at = four_hosts.processes(4), time.monotonic()
        (tmp_path / "go on").touch()
        while not (line := job.stderr.readline()).startswith("Warning: "):
            assert line
        print(f"{time.monotonic() - cut_at:.1f} s after the cut:", line)
        assert "waited for rank 3" in line and "the network is cut" in line
        four_hosts.connect(4, True)
        output, errors = job.communicate(timeout=200)
    assert job.returncode == 0 and "[3] starting at step 6" in output, errors
    until(lambda: not any(map(is_alive, cut_off)))
    require_like_an_unbroken_run(tmp_path, unbroken_run(tmp_path, 4))


@full
def test_a_host_that_cannot_be_reached(four_hosts):
    four_hosts.connect(2, False)
    job = ranks.run(*four_hosts.command(ranks.launch_command()), "--start-timeout", 20, FAULTS, "ends")
    assert job.returncode == 1 and re.search("Error: rank.* 1.* (did|had) not start", job.stderr), job.stderr
    until(lambda: not any(four_hosts.processes(number) for number in (1, 3, 4)))
