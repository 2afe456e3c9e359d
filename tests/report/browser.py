"""Opens a page in Chromium. As a script, it takes the docs' pictures:

python -m tests.report.browser results/NAME/report.html docs/report.png
python -m tests.report.browser results/scaling/report.html docs/sweep.png "#law ~ p.note"
"""

import io
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def open_page(file):
    """The page, the addresses that it asked for, and what it logged or threw."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page, requests, messages = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", lambda error: messages.append(error.message))
        page.goto(Path(file).resolve().as_uri())
        yield page, requests, messages
        browser.close()


def take_picture(report, picture, last="table"):
    """From the top to the end of `last`, by default the held-out scores."""
    from PIL import Image

    with open_page(report) as (page, _, _):
        page.set_viewport_size({"width": 1040, "height": 800})
        scores = page.locator(last).first.bounding_box()
        clip = {"x": 0, "y": 0, "width": 1040, "height": scores["y"] + scores["height"] + 6}
        shot = Image.open(io.BytesIO(page.screenshot(clip=clip, full_page=True)))
    shot.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(picture, optimize=True)


if __name__ == "__main__":
    take_picture(*sys.argv[1:])
