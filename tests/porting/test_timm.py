"""Unchanged timm under `coldpress run`, where PyTorch is not installed, against the same under PyTorch."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import coldpress

pytestmark = pytest.mark.full
SCRIPT = Path(__file__).with_name("timm_families.py")
FAMILIES = [
    "coatnet_nano_rw_224", "convnext_atto@64", "deit_tiny_distilled_patch16_224", "densenet121@64", "dla46_c@64",
    "edgenext_xx_small@64", "efficientnet_b0@64", "efficientvit_b0@64", "eva02_tiny_patch14_224", "ghostnet_050@64",
    "hrnet_w18_small@64", "inception_v3@96", "levit_128s", "maxvit_pico_rw_256", "mixer_s32_224",
    "mobilenetv3_small_050@64", "mobilevit_xxs@64", "pit_ti_224", "poolformer_s12@64", "regnety_002@64", "repvgg_a0@64",
    "resnest14d@64", "resnetv2_50@64", "swin_tiny_patch4_window7_224", "test_nfnet@64", "vit_tiny_patch16_224",
    "xcit_nano_12_p16_224@64",
]  # fmt: skip


def run(*command, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The Python of an environment with timm and what Coldpress needs."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin" / "python"
    needed = tomllib.loads((SCRIPT.parents[2] / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    for packages in ([*needed, "huggingface_hub", "pyyaml"], ["--no-deps", "timm==1.0.32"]):
        if (finished := run(python, "-m", "pip", "install", "--quiet", *packages)).returncode:
            pytest.skip(f"the package index cannot be reached: {finished.stderr[-300:]}")
    assert "No module named 'torch'" in run(python, "-c", "import torch").stderr
    return python


def both_results(bare, folder, *jobs):
    """PyTorch's side borrows timm and its needs from the bare environment."""
    (packages,) = bare.parents[1].glob("lib/*/site-packages")
    sides = {
        "ours.npz": ((bare, "-m", "coldpress", "run"), Path(coldpress.__file__).parents[1]),
        "theirs.npz": ((sys.executable,), packages),
    }
    for name, (command, path) in sides.items():
        finished = run(*command, SCRIPT, folder / name, *jobs, path=[path])
        assert finished.returncode == 0, finished.stderr
    got, expected = (dict(np.load(folder / name)) for name in sides)
    assert got.keys() == expected.keys()
    return got, expected


def test_timm_without_pytorch(bare, tmp_path):
    got, expected = both_results(bare, tmp_path, *FAMILIES, "training", "pictures")
    assert len(expected) > 2 * len(FAMILIES)
    for key, value in expected.items():
        share = 1e-4 if key.endswith("logits") else 1e-3
        np.testing.assert_allclose(got[key], value, rtol=0, atol=share * np.abs(value).max(), err_msg=key)


def test_pretrained_logits(bare, tmp_path):
    fetch = "import huggingface_hub as hub; hub.hf_hub_download('timm/resnet18.a1_in1k', 'model.safetensors')"
    if (finished := run(bare, "-c", fetch)).returncode:
        pytest.skip(f"the model hub cannot be reached: {finished.stderr[-300:]}")
    got, expected = both_results(bare, tmp_path, "resnet18.a1_in1k")
    np.testing.assert_allclose(got["resnet18.a1_in1k logits"], expected["resnet18.a1_in1k logits"], rtol=0, atol=1e-4)
