"""Frames a second of the small style network's page at 256x256: `python benchmarks/web_page.py`.

Headless Chromium shows the page without a GPU, and its made-up camera gives 30 frames a second. The rate is the page's
own figure, which counts each frame that is taken, painted and shown. It needs Chromium and `pip install playwright`.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import coldpress as T

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.browsers import chromium

WARM_UP, SECONDS = 4, 10


def cpu_seconds(browser):
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return sum(each["cpuTime"] for each in processes)


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        free = ({2: "height", 3: "width"},)
        (file,) = T.export(T.models.StyleNetwork.small(), (T.rand(1, 3, 256, 256),), folder, "web", free).files
        page, rates = browser.new_page(), []
        page.goto(file.as_uri())
        page.click("text=Use the camera")
        page.get_by_text("frames a second").wait_for()
        time.sleep(WARM_UP)
        before, start = cpu_seconds(browser), time.perf_counter()
        for _ in range(SECONDS):
            time.sleep(1)
            rates.append(float(page.inner_text("#speed").split()[2]))
        cores = (cpu_seconds(browser) - before) / (time.perf_counter() - start)
        print(
            f"Chromium {browser.version}: {statistics.median(rates):.1f} frames a second"
            f" (from {min(rates)} to {max(rates)}), with all its processes using {cores:.2f} cores"
        )


if __name__ == "__main__":
    main()
