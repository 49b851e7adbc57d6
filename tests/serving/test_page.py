"""The server's page, in Chromium."""

import json

import pytest
from support.browsers import chromium
from support.servers import PATIENCE, SAMPLES, WEIGHTS, serving, write_linear

import coldpress

pytestmark = pytest.mark.full


@pytest.fixture
def page():
    with chromium() as browser:
        page, errors = browser.new_page(), []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", errors.append)
        page.on(
            "console",
            lambda line: line.type == "error" and "status of 40" not in line.text and errors.append(line.text),
        )
        yield page
    assert not errors


def sent(page):
    page.get_by_role("button", name="Send").click()
    page.locator("#outcome:is(.ready, .failed)").wait_for()
    return page.inner_text("#answer")


def test_seeing_and_trying_models(server, page):
    page.goto(server.page)
    page.get_by_text("Ready, on cpu").wait_for()
    assert "<i>unfinished" in page.inner_text("#models") and "has no files yet" in page.inner_text("#models")
    assert not page.locator("#models i").count()

    page.get_by_label("Try linear, version 7").click()
    assert len(json.loads(sent(page))[0]) == 3  # with the example that it offers
    page.fill("#text", '{"x": [[1, 2, 3, 4]]}')
    assert json.loads(sent(page)) == [([1, 2, 3, 4] @ WEIGHTS).tolist()]
    page.fill("#text", '{"x": [1]}')
    assert "must have the shape" in sent(page)

    file = SAMPLES / "recipe/0.png"
    page.get_by_label("Try pictures, version 1").click()
    page.set_input_files("#file", file)
    (expected,) = coldpress.load_model(SAMPLES / "run-v2-pictures").run.predict([file])
    assert json.loads(sent(page))[0]["class"] == expected["class"]

    page.get_by_label("Try table, version 1").click()
    page.fill("#text", "area,city,sold,price\n210,bonn,2024-03-20,800")
    assert json.loads(sent(page))[0]["class"] == "big"


def test_it_asks_for_the_key(tmp_path, page):
    with serving(write_linear(tmp_path / "linear.onnx"), COLDPRESS_API_KEY="open-sesame") as server:
        page.goto(server.page)
        for key, words in (("wrong", "That key is wrong"), ("open-sesame", "Ready, on cpu")):
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Use it").click()
            page.get_by_text(words).wait_for()
        page.get_by_label("Try linear, version 1").click()
        assert len(json.loads(sent(page))[0]) == 3
        page.goto("about:blank")
