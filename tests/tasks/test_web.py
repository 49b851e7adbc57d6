"""The target "web": what is written, the page's preprocessing against Pillow's, and the page itself in Chromium."""

import base64
import contextlib
import dataclasses
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.browsers import chromium, served
from support.commands import command, trained
from support.wasm import needs_node, node

import coldpress as T
from coldpress import nn
from coldpress._tasks import web
from coldpress._tasks.pictures.preprocessing import Preprocessing
from coldpress._tasks.styles.painting import painted

SAMPLES = Path(__file__).parents[1] / "samples"
NAMES = ["</script><script>document.title = 'ran'</script>", "<img src=x> & $title", "猫"]
FORMS = [
    Preprocessing((1, 28, 28), 33.0, 78.0, border=0.0),
    Preprocessing((3, 32, 48), [104.0, 117.0, 123.0], [1.0, 2.0, 3.0], crop=0.875, bgr=True),
    Preprocessing((3, 40, 40), 127.5, 127.5, crop=1.0, channels_last=True),
]


def colours():
    """It tells which of red, green and blue a picture has most of."""
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def png(pixels):
    with io.BytesIO() as file:
        Image.fromarray(pixels).save(file, "PNG")
        return file.getvalue()


def blotches(height, width):
    coarse = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height)))


@needs_node
@pytest.mark.parametrize("form", FORMS)
def test_pictures_are_prepared_as_in_training(form, tmp_path):
    chance = np.random.default_rng(0)
    pictures = [
        chance.integers(256, size=(*size, 4), dtype=np.uint8) for size in ((28, 28), (1, 1), (9, 70), (131, 90))
    ]
    for each in pictures[:3]:
        each[..., 3] = 255
    pictures += [pictures[0] | 192, pictures[3] & np.uint8([15, 15, 15, 255])]  # on white paper; dark ink on nothing
    listed = [{"width": each.shape[1], "height": len(each), "data": each.ravel().tolist()} for each in pictures]
    script = Path(web.__file__).with_name("pixels.js").read_text()
    script += f"const form = {json.dumps(dataclasses.asdict(form))}, pictures = {json.dumps(listed)};"
    script += "console.log(JSON.stringify(pictures.map((each) => [...prepared(each, form).data])));"
    (tmp_path / "prepare.js").write_text(script)
    for picture, found in zip(pictures, json.loads(node(tmp_path / "prepare.js")), strict=True):
        pixels = form.with_usual_ground(form.cut(form.read(io.BytesIO(png(picture)))))
        difference = np.abs(form(T.tensor(pixels[None])).numpy().ravel() - found) * np.min(form.std)
        assert difference.max() < 2.01  # grey levels; Pillow may take its two passes in either order


def test_a_page_is_one_file_and_names_stay_text(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        done = T.export(colours(), (T.rand(4, 3, 8, 8),), tmp_path, "web", ({0: "batch"},), classes=NAMES)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["index.html", "notes.txt"]
    assert done.description["inputs"][0]["shape"] == [1, 3, 8, 8] and done.description["page"]["kind"] == "classifier"
    text = done.files[0].read_text()
    assert text.count("</script>") == 4 and "<img" not in text and "default-src 'none'" in text
    assert json.loads(re.search(r'application/json">(.*?)</script>', text)[1])["classes"] == NAMES


def test_a_run_brings_its_classes_and_preprocessing(tmp_path):
    result = command("export", SAMPLES / "run-v1", "-o", tmp_path / "new" / "site", "--target", "web", "--json")
    assert result.exit_code == 0 and not result.stderr, result.output
    page, config = json.loads(result.stdout)["page"], T.load_model(SAMPLES / "run-v1").run.config
    assert page["classes"] == config["classes"] and page["form"].items() >= config["preprocessing"].items()


def test_a_file_takes_its_classes_and_preprocessing_from_the_command(tmp_path):
    T.onnx.export(colours().append(nn.Softmax(1)), T.rand(1, 3, 8, 8), tmp_path / "net.onnx")
    (tmp_path / "names.txt").write_text("red\r\n\r\ngreen\r\nblue\r\n", encoding="utf-16")
    options = "--classes", tmp_path / "names.txt", "--mean", "0.5", "--std", "0.25", "--bgr", "--json"
    result = command("export", tmp_path / "net.onnx", "-o", tmp_path / "net.html", *options)
    assert "pictures of 8x8, BGR; bytes less 127.5, over 63.75" in result.stderr
    page = json.loads(result.stdout)["page"]
    assert page["classes"] == ["red", "green", "blue"] and page["gives_probabilities"]


@pytest.mark.parametrize(
    ("model", "shape", "options", "message"),
    [
        (nn.Linear(4, 2), (1, 4), {}, r"grey or RGB pictures, but this one takes float32 \(1, 4\)"),
        (nn.Conv2d(3, 5, 1), (1, 3, 8, 8), {}, r"classes or a picture, but this model gives float32 \(1, 5, 8, 8\)"),
        (lambda x: (x, x), (1, 3, 8, 8), {}, "classes or a picture"),
        (colours(), (1, 3, 8, 8), {"classes": ["a"]}, "has 3 classes, but 1 names"),
        (T.neg, (1, 3, 8, 8), {"classes": ["a"]}, "no classes to name"),
        (colours(), (1, 3, 8, 8), {"preprocessing": {"means": 1}}, "has no 'means'"),
        (colours(), (1, 3, 8, 8), {"side_file": True}, "no side file"),
    ],
)
def test_what_a_page_cannot_show_is_refused(model, shape, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        T.export(model, (T.rand(shape),), tmp_path / "site", "web", **options)
    assert not any(tmp_path.iterdir())


def test_nothing_of_the_users_is_replaced(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    for place, message in {"": "did not write", "index.html/site": "is a file", "a.wasm": "not as .wasm"}.items():
        with pytest.raises(ValueError, match=message):
            T.export(colours(), (T.rand(1, 3, 8, 8),), tmp_path / place, "web")
    with pytest.raises(ValueError, match="only for the target web"):
        T.export(colours(), (T.rand(1, 3, 8, 8),), tmp_path / "a.wasm", classes=NAMES)
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextlib.contextmanager
def opened(browser, address):
    """The page, which must log no error and ask for nothing but itself."""
    page, asked, errors = browser.new_page(), [], []
    page.set_default_timeout(120_000)
    page.context.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(address)
    page.get_by_text("Ready.").wait_for()
    yield page
    assert not errors and [each for each in asked if not each.startswith(("blob:", "data:"))] == [address]
    page.close()


def give(page, content, how="drop"):
    script = """([text, how]) => {
      const files = new DataTransfer();
      files.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], "<b>.png"));
      const Kind = how === "drop" ? DragEvent : ClipboardEvent;
      document.body.dispatchEvent(new Kind(how, { dataTransfer: files, clipboardData: files, bubbles: true }));
    }"""
    if how == "pick":
        page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": content})
    else:
        page.evaluate(script, [base64.b64encode(content).decode(), how])


def likeliest(page, name):
    page.get_by_role("status").get_by_text(f"Most likely: {name}", exact=True).wait_for()
    return float(page.locator("#classes span").first.inner_text().rstrip("%")) / 100


@pytest.mark.full
def test_a_classifier_from_disk_takes_pictures_in_every_way(browser, tmp_path):
    (file,) = T.export(colours(), (T.rand(1, 3, 8, 8),), tmp_path, "web", classes=NAMES).files
    with opened(browser, file.as_uri()) as page:
        for name, colour, how in zip(NAMES, np.eye(3, dtype=np.uint8), ("drop", "paste", "pick")):
            give(page, png(np.tile(255 * colour, (20, 30, 1))), how)
            assert likeliest(page, name) == pytest.approx(np.e / (np.e + 2), abs=1e-3)
        give(page, b"not a picture")
        page.get_by_role("alert").get_by_text("<b>.png is not a picture").wait_for()
        page.click("text=Use the camera")
        page.get_by_text("frames a second").wait_for()
        page.click("text=Stop the camera")
        assert page.evaluate("document.querySelector('video').srcObject.active") is False
        assert page.title() == "Sequential"


@pytest.mark.full
def test_the_page_cannot_reach_even_its_own_server(browser, tmp_path):
    T.export(colours(), (T.rand(1, 3, 8, 8),), tmp_path, "web")
    with served(tmp_path) as (address, asked):
        page = browser.new_page()
        page.goto(address)
        page.get_by_text("Ready.").wait_for()
        for scope in (page, page.workers[0]):
            assert scope.evaluate("(address) => fetch(address).then(() => 'sent', () => 'no')", address) == "no"
        page.close()
    assert asked == ["/"]


@pytest.mark.full
def test_a_digit_recogniser(browser, shared, tmp_path):
    trained(shared("data/mnist"), tmp_path / "run", "--model", "lenet", "--epochs", 1)
    assert command("export", tmp_path / "run", "-o", tmp_path, "--target", "web").exit_code == 0
    drawings = {  # small, and away from the middle
        "7": [[(20, 20), (100, 20), (50, 140)]],
        "1": [[(300, 200), (295, 330)]],
        "4": [[(220, 30), (180, 120), (290, 120)], [(260, 50), (260, 200)]],
    }
    with served(tmp_path) as (address, _), opened(browser, address) as page:
        for digit, strokes in drawings.items():
            page.click("#draw")
            box = page.locator("#pad").bounding_box()
            for stroke in strokes:
                for number, (x, y) in enumerate(stroke):
                    page.mouse.move(box["x"] + x, box["y"] + y)
                    number or page.mouse.down()
                page.mouse.up()
            assert likeliest(page, digit) > 0.5
        paper = np.full((200, 200), 230, np.uint8)
        paper[40:60, 50:150] = paper[40:170, 130:150] = 20
        (expected,) = T.load_model(tmp_path / "run").run.predict([png(paper)])
        give(page, png(paper))
        assert likeliest(page, expected["class"]) == pytest.approx(expected["probability"], abs=0.01)


@pytest.mark.full
def test_a_style_run_paints_photos_and_the_camera(browser, tmp_path):
    (run,) = [each.parent for each in SAMPLES.glob("run-v*/style.png")]
    assert command("export", run, "-o", tmp_path, "--target", "web").exit_code == 0
    photo = blotches(75, 130)
    with served(tmp_path) as (address, _), opened(browser, address) as page:
        give(page, png(photo))
        page.get_by_text("Painted.").wait_for()
        with page.expect_download() as download:
            page.click("text=Save")
        found = np.asarray(Image.open(download.value.path()).convert("RGB"), int)
        assert np.abs(found - painted(T.load_model(run), Image.fromarray(photo))).max() <= 1
        give(page, png(blotches(1, 2)))
        page.locator("#speed", has_not_text="130").filter(has_text=" ms").wait_for()
        page.click("text=Use the camera")
        page.get_by_text(re.compile("256.256 at .* frames a second")).wait_for()
