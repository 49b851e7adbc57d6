"""Tensors are transformed as Pillow transforms the same picture, and Pillow is called as torchvision calls it."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import coldpress as T
from coldpress.vision import transforms
from coldpress.vision.transforms import InterpolationMode, v2
from coldpress.vision.transforms import functional as F

ROWS, COLUMNS = np.mgrid[:24, :34]
SMOOTH = np.stack([20 + 6 * COLUMNS, 200 - 5 * ROWS, 128 + 90 * np.sin(ROWS / 7 + COLUMNS / 9)], -1).astype(np.uint8)
PICTURE = Image.fromarray(SMOOTH)
NAMES = {**vars(F), **vars(transforms), "BILINEAR": InterpolationMode.BILINEAR, "v2": v2, "T": T}
SQUARE = "[[0, 0], [33, 0], [33, 23], [0, 23]]"
EXACT = [
    *("crop(x, 3, 4, 10, 11)", "crop(x, -3, 30, 10, 11)", "crop(x, -30, -4, 10, 50)", "center_crop(x, [27, 9])"),
    *("ten_crop(x, 9)[7]", "ten_crop(x, (9, 4), True)[9]", "pad(x, [1, 3], 7)", "pad(x, 2, (1, 2, 3))"),
    *(f"pad(x, [1, -2, 3, 4], 0, {mode!r})" for mode in ("constant", "edge", "reflect", "symmetric")),
    *("invert(x)", "posterize(x, 3)", "solarize(x, 100.5)", "equalize(x)", "rotate(x, 90, expand=True)"),
    *("affine(x, 0, [3, -2], 1, 0, fill=[1, 2, 3])", "gaussian_blur(x, [3, 5])"),
]
CLOSE = [
    *("resize(x, 12)", "resize(x, [40, 21], InterpolationMode.BICUBIC)", "resize(x, 20, max_size=22)"),
    *("resized_crop(x, 1, 2, 9, 9, 18, InterpolationMode.NEAREST_EXACT)", "rgb_to_grayscale(x)", "autocontrast(x)"),
    *("adjust_brightness(x, 1.4)", "adjust_contrast(x, 0.6)", "adjust_saturation(x, 1.7)", "adjust_hue(x, -0.2)"),
    *("adjust_gamma(x, 0.7, 1.1)", "adjust_sharpness(x, 2.5)", "rotate(x, 33, BILINEAR, True)"),
    *("rotate(x, -20, BILINEAR, center=[3, 4], fill=99)", "affine(x, 17, [2, -3], 1.2, [5, 9], BILINEAR)"),
    f"perspective(x, {SQUARE}, [[3, 1], [30, 4], [31, 22], [1, 20]])",
]


def pixels(picture):
    return F.pil_to_tensor(picture).numpy().astype(int) if isinstance(picture, Image.Image) else picture.numpy()


def result(code, x):
    return pixels(eval(code, {**NAMES, "x": x}))


@pytest.mark.parametrize("code", EXACT + CLOSE)
def test_a_tensor_is_changed_as_a_pil_image_is(code):
    expected, x = result(code, PICTURE), F.pil_to_tensor(PICTURE)
    found = result(code, x)
    assert (found.dtype, found.shape) == (np.uint8, expected.shape)
    assert np.array_equal(found, expected) if code in EXACT else np.quantile(abs(found - expected), 0.8) <= 3
    assert np.array_equal(result(code, T.stack([x.flip(0), x]))[1], found)


@pytest.mark.parametrize("code", [code for code in CLOSE if "fill" not in code])
def test_floats_are_changed_as_bytes_are(code):
    assert abs(255 * result(code, F.to_tensor(PICTURE)) - result(code, F.pil_to_tensor(PICTURE))).max() < 2


def test_geometry_by_hand():
    x = T.arange(1, 10, dtype=T.uint8).view(1, 3, 3)
    assert F.rotate(x, 90).tolist() == F.affine(x, -90, [0, 0], 1, 0).tolist() == [[[3, 6, 9], [2, 5, 8], [1, 4, 7]]]
    assert F.affine(x, 0, [0, 0], 1, [45, 0]).tolist() == [[[0, 1, 2], [4, 5, 6], [8, 9, 0]]]
    corners = [[0, 0], [3, 0], [3, 3], [0, 3]]
    assert F.perspective(x, corners, [[a + 1, b] for a, b in corners]).tolist() == [[[0, 1, 2], [0, 4, 5], [0, 7, 8]]]
    assert F.pad(x[:, :1], [2, 0], padding_mode="symmetric").tolist() == [[[2, 1, 1, 2, 3, 3, 2]]]
    assert F.center_crop(x, 2).tolist() == [[[1, 2], [4, 5]]] and F.center_crop(x, [1, 4]).tolist() == [[[4, 5, 6, 0]]]
    assert [F.resize(PICTURE, 17, max_size=most).size for most in (None, 20)] == [(24, 17), (20, 14)]
    blurred = F.gaussian_blur(F.pad(T.ones(1, 1, 1), 2), 3, 1.0)
    np.testing.assert_allclose(blurred[0, 2].tolist(), [0, 0.1238414, 0.20418, 0.1238414, 0], atol=1e-6)


def test_resizing_is_pytorchs_interpolation():
    x = F.to_tensor(PICTURE)
    expected = torch.nn.functional.interpolate(torch.tensor(x.numpy())[None], (12, 17), mode="bilinear", antialias=True)
    np.testing.assert_allclose(F.resize(x, 12).numpy(), expected[0], atol=1e-6)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK", "I", "I;16", "F"])
def test_pil_images_and_tensors_convert_both_ways(mode):
    picture = PICTURE.convert("L").convert(mode)
    for x in (F.pil_to_tensor(picture), F.to_tensor(picture), np.asarray(picture)):
        assert F.to_pil_image(x, mode).tobytes() == picture.tobytes()
    assert F.get_dimensions(picture) == list(F.to_tensor(picture).shape) and F.to_tensor(picture).is_contiguous()


def test_the_usual_pipelines_agree():
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    old = transforms.Compose([transforms.CenterCrop(24), transforms.ToTensor(), transforms.Normalize(mean, std)])
    new = v2.Compose([v2.ToImage(), v2.CenterCrop(24), v2.ToDtype(T.float32, scale=True), v2.Normalize(mean, std)])
    for pipeline in (old, new):
        expected = ((SMOOTH[:, 5:29] / 255 - mean) / std).transpose(2, 0, 1)
        np.testing.assert_allclose(pipeline(PICTURE).numpy(), expected, atol=1e-6)
    assert "Normalize(mean=[0.4, 0.5, 0.6], std=[0.2, 0.3, 0.4], inplace=False)" in repr(old)
    wide = F.convert_image_dtype(T.tensor([0.0, 0.5, 1.0]), T.int16)
    assert (wide.tolist(), F.convert_image_dtype(wide, T.uint8).tolist()) == ([0, 16383, 32767], [0, 127, 255])


@pytest.mark.parametrize(
    "code",
    [
        *("RandomCrop(30, 2, True, padding_mode='reflect')", "RandomResizedCrop(8)", "RandomHorizontalFlip()"),
        *("RandomRotation(30)", "RandomAffine(20, (0.1, 0.2), (0.8, 1.1), 9)", "RandomPerspective()"),
        *("ColorJitter(0.4, 0.4, 0.4, 0.1)", "GaussianBlur(5)", "RandomGrayscale(0.5)", "RandomSolarize(9)"),
        *("RandAugment()", "TrivialAugmentWide()", "RandomApply([Grayscale(3)])", "RandomPosterize(2)"),
        *("RandomChoice([Pad(1), CenterCrop(3)], [1, 2])", "RandomOrder([Pad(1), RandomInvert(1)])"),
        "Compose([v2.ToImage(), RandomErasing(value=[1, 2, 3]), v2.ToDtype(T.float32), RandomErasing(value='random')])",
    ],
)
@pytest.mark.parametrize("kind", ["pil", "tensor"])
def test_random_transforms_vary_and_follow_the_seed(code, kind):
    transform, x = eval(code, dict(NAMES)), PICTURE.copy() if kind == "pil" else F.pil_to_tensor(PICTURE)

    def draws(transform):
        T.manual_seed(1)
        return [pixels(transform(x)).tobytes() for _ in range(12)]

    first = draws(transform)
    assert len(set(first)) > 1 and draws(pickle.loads(pickle.dumps(transform))) == first
    assert np.array_equal(pixels(x), pixels(PICTURE))


def test_random_parameters_cover_their_ranges():
    tops = {transforms.RandomCrop.get_params(PICTURE, (21, 34))[0] for _ in range(100)}
    boxes = np.array([transforms.RandomResizedCrop.get_params(PICTURE, (0.2, 0.5), (1, 2)) for _ in range(300)])
    areas, ratios = boxes[:, 2] * boxes[:, 3] / (24 * 34), boxes[:, 3] / boxes[:, 2]
    assert tops == {0, 1, 2, 3} and (boxes[:, :2] + boxes[:, 2:] <= (24, 34)).all()
    np.testing.assert_allclose([areas.min(), areas.max(), ratios.min(), ratios.max()], [0.2, 0.5, 1, 2], 0.12)
    assert transforms.RandomResizedCrop.get_params(PICTURE, (3, 4), (1, 1)) == (0, 5, 24, 24)
    assert 160 < sum(transforms.RandomVerticalFlip(0.2)(PICTURE) is not PICTURE for _ in range(1000)) < 240


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("Normalize(0, 1)(x)", TypeError, "apply ToTensor first"),
        ("Normalize([0, 0], [1, 1])(to_tensor(x))", RuntimeError, "has 3 channels"),
        ("Normalize([0], [0])(to_tensor(x))", ValueError, "must not be zero"),
        ("Resize(3)([x, x])", TypeError, "expected a PIL image or a tensor"),
        ("Resize((3, 3), max_size=9)(x)", ValueError, "max_size"),
        ("RandomCrop(99)(x)", ValueError, "larger than the picture"),
        ("ToTensor()(to_tensor(x))", TypeError, "not Tensor"),
        ("ToPILImage()(T.ones(5, 2, 2))", ValueError, "1 to 4 channels"),
        ("ColorJitter(hue=0.7)", ValueError, "hue"),
        ("RandomRotation(-1)", ValueError, "degrees"),
        ("equalize(to_tensor(x))", TypeError, "uint8"),
        (f"perspective(x, {SQUARE}, [[0, 0]] * 4)", ValueError, "one line"),
    ],
)
def test_mistakes_are_named(code, error, message):
    with pytest.raises(error, match=message):
        eval(code, {**NAMES, "x": PICTURE})
