import numpy as np
import pytest
import torch
from PIL import Image

import coldpress as T
from coldpress.vision import io, ops, utils


def test_a_grid():
    images = T.tensor([1.0, 2.0, 5.0]).view(3, 1, 1, 1)
    rows = [[9] * 5, [9, 1, 9, 2, 9], [9] * 5, [9, 5, 9, 9, 9], [9] * 5]
    assert utils.make_grid(images, 2, 1, pad_value=9).tolist() == [rows] * 3
    assert utils.make_grid(list(images), padding=0, normalize=True)[0].tolist() == [[0, 0.25, 1]]
    assert utils.make_grid(images, padding=0, normalize=True, value_range=(0, 4))[0].tolist() == [[0.25, 0.5, 1]]
    assert utils.make_grid(images[0, 0]).shape == (3, 1, 1)


def test_pictures_are_written_and_read(tmp_path):
    pixels, path = T.randint(256, (3, 4, 5), dtype=T.uint8), tmp_path / "a.png"
    utils.save_image((pixels / 255).requires_grad_(), path)
    assert io.read_image(path).tolist() == io.decode_image(io.read_file(path), "RGB").tolist() == pixels.tolist()
    io.write_png(pixels[:1], path)
    assert io.read_image(str(path), io.ImageReadMode.GRAY_ALPHA).tolist() == [pixels[0].tolist(), [[255] * 5] * 4]
    Image.fromarray(np.full((1, 2), 60_000, np.uint16)).save(path)
    assert io.read_image(path, "RGB").tolist() == [[[60_000] * 2]] * 3
    exif = Image.Exif()
    exif[0x0112] = 6  # turned a quarter
    Image.new("RGB", (4, 2)).save(path, "JPEG", exif=exif)
    assert [io.read_image(path, apply_exif_orientation=turn).shape for turn in (False, True)] == [(3, 2, 4), (3, 4, 2)]
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(RuntimeError, match=r"a\.png cannot be read"):
        io.read_image(path)


def overlap(a, b):
    common = np.prod(np.maximum(np.minimum(a[2:], b[..., 2:]) - np.maximum(a[:2], b[..., :2]), 0), -1)
    return common / (np.prod(a[2:] - a[:2]) + np.prod(b[..., 2:] - b[..., :2], -1) - common)


@pytest.mark.parametrize("count", [0, 1, 1200])
def test_suppression_is_the_greedy_rule(count):
    rng = np.random.default_rng(0)
    corners, scores, kinds = rng.uniform(0, 60, (count, 2)), rng.random(count).round(2), rng.integers(2, size=count)
    boxes = np.concatenate([corners, corners + rng.uniform(5, 20, (count, 2))], 1)

    def greedy(kinds):
        kept = []
        for index in np.argsort(-scores, kind="stable"):
            if not ((overlap(boxes[index], boxes[kept]) > 0.3) & (kinds[kept] == kinds[index])).any():
                kept.append(index)
        return kept

    assert ops.nms(T.tensor(boxes), T.tensor(scores), 0.3).tolist() == greedy(0 * kinds)
    assert ops.batched_nms(*map(T.tensor, (boxes, scores, kinds)), 0.3).tolist() == greedy(kinds)
    found = ops.box_iou(T.tensor(boxes[:3]), T.tensor(boxes))
    np.testing.assert_allclose(found.tolist(), [overlap(box, boxes) for box in boxes[:3]], atol=1e-12)


def test_a_frozen_norm_takes_a_batch_norms_state():
    theirs, x = torch.nn.BatchNorm2d(3), torch.arange(24.0).view(2, 3, 2, 2).sin()
    theirs(x * 3 + 1)
    ours = ops.misc.FrozenBatchNorm2d(3)
    ours.load_state_dict({name: T.tensor(value.numpy()) for name, value in theirs.state_dict().items()})
    np.testing.assert_allclose(ours(T.tensor(x.numpy())).tolist(), theirs.eval()(x).tolist(), atol=1e-6)


def test_stochastic_depth_drops_whole_rows():
    layer, x = ops.StochasticDepth(0.75, "row"), T.ones(400, 2)
    rows = layer(x).tolist()
    assert rows.count([0, 0]) + rows.count([4, 4]) == 400 and 70 < rows.count([4, 4]) < 130 and layer.eval()(x) is x
