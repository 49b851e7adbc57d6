"""Headless Chromium, driven by Playwright, which is installed on demand; and a static server on this machine."""

import contextlib
import functools
import http.server
import importlib
import os
import shutil
import subprocess
import sys
import threading

import pytest

from support.zoos import environments_folder

_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    *("--use-fake-device-for-media-stream=fps=30", "--use-fake-ui-for-media-stream"),
)


def _playwright():
    if not importlib.util.find_spec("playwright"):
        folder = environments_folder() / f"playwright-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}"
        command = [sys.executable, "-m", "pip", "install", "-q", "--target", folder, "playwright"]
        if not folder.is_dir() and subprocess.run(command, capture_output=True).returncode:
            pytest.skip("needs Playwright: pip install playwright")
        sys.path.append(str(folder))
    return importlib.import_module("playwright.sync_api")


@contextlib.contextmanager
def chromium(*flags):
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("needs Chromium: apt-get install chromium")
    with _playwright().sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=[*_FLAGS, *flags])
        yield browser
        browser.close()


@contextlib.contextmanager
def served(folder):
    """Its address, and a list that gets each path that is asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", asked
        finally:
            server.shutdown()
