import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.commands import command

import coldpress as cp
from coldpress._tasks.styles import painting, photos

RUN = Path(__file__).parents[1] / "samples" / "run-v2-style"
STYLE = Path(__file__).parents[2] / "docs" / "pictures" / "swirls.jpg"


def stylize(*arguments):
    return command("stylize", *arguments)


def photo(size):
    return photos.made_up_photo(np.random.default_rng(0)).resize(size)


@pytest.mark.parametrize("size", [(1, 1), (37, 50)])
def test_a_painting_has_its_photos_size(size):
    assert painting.painted(cp.load_model(RUN), photo(size)).size == size


def test_tiles_leave_no_seams():
    network, large = cp.load_model(RUN), photo((301, 258))
    first, second, whole = (np.asarray(painting.painted(network, large, tile), int) for tile in (64, 96, 512))
    assert np.abs(first - second).max() <= 1 and np.abs(first - whole).mean() < 12


def test_nothing_is_overwritten_unasked_and_a_corrupt_photo_is_named(tmp_path):
    photo((37, 50)).convert("L").save(tmp_path / "a.png")
    (tmp_path / "b.jpg").write_bytes(b"")
    result = stylize(RUN, tmp_path, "-o", tmp_path / "out")
    assert result.exit_code == 1 and "b.jpg" in result.stderr and "1 of 2" in result.stderr
    assert Image.open(tmp_path / "out" / "a.png").size == (37, 50)
    assert "exists already" in stylize(RUN, tmp_path, "-o", tmp_path / "out").stderr
    assert "one of the photos" in stylize(RUN, tmp_path / "a.png", "-o", tmp_path, "--overwrite").stderr
    assert "is for learning" in stylize(RUN, tmp_path / "a.png", "-o", tmp_path / "c.png", "--epochs", 1).stderr


def test_a_plain_colour_is_no_style(tmp_path):
    Image.new("RGB", (9, 9), "red").save(tmp_path / "red.png")
    assert "no style to learn" in stylize(tmp_path / "red.png", "--out", tmp_path / "run").stderr


def test_it_learns_with_no_photos_and_a_judge_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "_CROPS_IN_EPOCH", 4)
    monkeypatch.setattr("coldpress._tasks.styles.task._MADE_UP", 5)
    cp.save(cp.models.resnet18().state_dict(), tmp_path / "judge.pth")
    options = ["--model", "small", "--epochs", 1, "--pretrained", tmp_path / "judge.pth", "--out", tmp_path / "run"]
    result = stylize(STYLE, *options)
    assert result.exit_code == 0 and "made-up" in result.output
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test_style_loss"] > 0
    assert "all its epochs" in stylize("--resume", "--out", tmp_path / "run").output


@pytest.mark.full
def test_unseen_photos_have_a_third_of_their_style_loss(shared, tmp_path):
    result = stylize(STYLE, "--photos", shared("data/flower-photos"), "--out", tmp_path / "run")
    if "Hugging Face" in result.stderr:
        pytest.skip(result.stderr)
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["test_style_loss"] <= metrics["test_unstyled_style_loss"] / 3
