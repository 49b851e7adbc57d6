"""`coldpress run`, and what scripts touch on the way to their model."""

import functools
import hashlib
import http.server
import subprocess
import sys
import textwrap
import threading

import pytest
import torch
from support.twins import in_both

import coldpress


def run(folder, code, *arguments, how=("script.py",)):
    (folder / "script.py").write_text(textwrap.dedent(code))
    command = [sys.executable, "-m", "coldpress", "run", *how, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


SCRIPT = """
    import importlib.metadata, subprocess, sys
    import torch, torch.nn.functional as F
    from torch import nn, optim
    from torch.utils.data import DataLoader, Dataset
    from torch.distributions.normal import Normal
    import torch.backends.cudnn as cudnn
    from torchvision import transforms
    import coldpress, neighbour

    class Points(Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, index):
            x = Normal(0.0, 1.0).sample((2,))
            return x, (x[0] > x[1]).long()

    if __name__ == "__main__":
        assert torch is coldpress and nn.Linear is coldpress.nn.Linear and transforms is coldpress.vision.transforms
        assert torch.__version__ >= "2.9" and importlib.metadata.version("torch") == torch.__version__
        assert subprocess.check_output([sys.executable, "-c", "import torch; print(torch.__name__)"]) == b"coldpress\\n"
        torch.manual_seed(0), torch.cuda.manual_seed_all(0)
        cudnn.benchmark = True
        device = torch.device("cuda" if torch.cuda.is_available() or torch.backends.mps.is_available() else "cpu")
        model, scaler = nn.Linear(2, 2).to(device), torch.amp.GradScaler(enabled=False)
        optimizer = optim.Adam(model.parameters(), 0.3)
        for x, y in DataLoader(Points(), 8, num_workers=1, multiprocessing_context="spawn"):
            optimizer.zero_grad()
            with torch.autocast(device.type, enabled=False):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss).backward(), scaler.step(optimizer), scaler.update()
        torch.save(model.state_dict(), "model.pt")
        print(sys.argv[1:])
        sys.exit(7)
"""


@pytest.mark.parametrize("how", [("script.py",), ("-m", "script")])
def test_a_training_script_runs_unchanged(tmp_path, how):
    (tmp_path / "neighbour.py").touch()
    finished = run(tmp_path, SCRIPT, "--help", "-m", "a b", how=how)
    assert (finished.returncode, finished.stdout, finished.stderr) == (7, "['--help', '-m', 'a b']\n", "")
    weight = torch.load(tmp_path / "model.pt", weights_only=True)["weight"]
    assert weight[1, 0] > 0 > weight[1, 1]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("import torch.nonesuch", "torch.nonesuch"),
        ("from torch.nn import Nonesuch", "torch.nn.Nonesuch"),
        ("import torch; torch.nonesuch()", "torch.nonesuch"),
        ("import torch; torch.ones(1).nonesuch()", "torch.Tensor.nonesuch"),
        ("from torchvision.transforms import Nonesuch", "torchvision.transforms.Nonesuch"),
        ("import torch, os; os.nonesuch", None),
    ],
)
def test_what_is_lacking_is_named(tmp_path, code, name):
    finished = run(tmp_path, code)
    lines = finished.stderr.splitlines()
    assert finished.returncode == 1 and 'script.py", line 1' in lines[1]
    assert lines[-1].startswith(f"Coldpress does not have {name}." if name else "AttributeError")


def test_a_missing_script(tmp_path):
    finished = run(tmp_path, "", how=("other.py",))
    assert (finished.returncode, finished.stderr) == (1, "Error: other.py: there is no such file\n")


@in_both
def test_keywords_that_functions_share(T):
    x = T.arange(6.0, layout=T.strided).view(2, 3)
    with T.device("cpu"):
        made = T.zeros(2, pin_memory=False), x.new_ones(1, layout=x.layout), T.ones(2, out=T.empty(0, dtype=T.int32))
    return made, x.sum(axis=0, keepdims=True), T.cat([x, x], axis=1), T.max(x, 1, out=(T.empty(0), T.empty(0).long()))


def test_a_wrong_out_is_refused_before_anything_is_written():
    x, out = coldpress.ones(2), coldpress.zeros(2, dtype=coldpress.int64)
    for action, error, message in [
        (lambda: coldpress.add(x, x, out=out), RuntimeError, "can't be cast"),
        (lambda: coldpress.exp(x.clone().requires_grad_(), out=x), RuntimeError, "automatic differentiation"),
        (lambda: coldpress.sort(x, out=x), TypeError, "tuple of 2"),
    ]:
        with pytest.raises(error, match=message):
            action()
    assert (x.tolist(), out.tolist()) == ([1, 1], [0, 0])


@in_both
def test_foreach(T):
    xs, ys = [T.ones(2), T.arange(3.0)], [T.full((2,), 2.0), T.ones(3)]
    T._foreach_add_(xs, ys, alpha=2)
    T._foreach_addcdiv_(xs, ys, ys, [2, 3])
    T._foreach_lerp_(xs, ys, weight=0.25)
    return xs, T._foreach_mul(xs, [2, 3]), T._foreach_norm(xs, ord=1), T._foreach_maximum(xs, 5)


@in_both
def test_storages_and_resizing(T):
    x = T.arange(6, dtype=T.int16)
    storage = x[2:].untyped_storage()
    window = T.empty(0, dtype=T.int16).set_(storage, 1, (2, 2), (2, 1)).add_(10)
    return (
        x,
        window,
        storage.nbytes(),
        storage[2:6].tolist(),
        x.view(T.int32),
        x.clone().resize_(2, 4)[0],
        x.clone().resize_(2),
    )


def test_mixed_precision_is_off_without_its_device():
    if coldpress.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.warns(UserWarning, match="Disabling"), coldpress.cuda.amp.autocast():
        assert not coldpress.is_autocast_enabled()
    with pytest.warns(UserWarning, match="Disabling"):
        assert not coldpress.GradScaler().is_enabled() and coldpress.GradScaler("cpu").is_enabled()


def test_weights_are_downloaded_once_and_checked(tmp_path, monkeypatch):
    torch.save({"w": torch.ones(2)}, tmp_path / "w")
    good = f"w-{hashlib.sha256((tmp_path / 'w').read_bytes()).hexdigest()[:8]}.pth"
    for name in (good, "w-00000000.pth"):
        (tmp_path / name).hardlink_to(tmp_path / "w")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever).start()

        def fetch(name):
            return coldpress.hub.load_state_dict_from_url(
                f"http://127.0.0.1:{server.server_port}/{name}", check_hash=True
            )

        try:
            fetch(good)
            with pytest.raises(RuntimeError, match="invalid hash"):
                fetch("w-00000000.pth")
        finally:
            server.shutdown()
    assert fetch(good)["w"].tolist() == [1, 1]
    assert [path.name for path in (tmp_path / "home/hub/checkpoints").iterdir()] == [good]
