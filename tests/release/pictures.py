"""Makes the manual's pictures anew.

python -m tests.release.pictures                               # those of all pages with examples
python -m tests.release.pictures docs/examples/rois.md         # those of one page
python -m tests.release.pictures results/motor-3d/report.html  # the README's, after make demo
"""

import contextlib
import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.release.pages import PAGES, follow, pictures_of
from tests.support.processes import ROOT


def save_small(source, path):
    picture = Image.open(source).convert("RGB")
    picture.quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )
    print(f"{path}: {path.stat().st_size // 1000} kB")


def draw_example(page):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        follow(page)
        for name in pictures_of(page):
            save_small(name, page.parent / name)


def photograph_report(report):
    """From the top of the page to the end of its first figure."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 2000}, offline=True)
        page.goto(report.as_uri())
        box = page.locator("img").first.bounding_box()
        top = {"x": 0, "y": 0, "width": 1000, "height": box["y"] + box["height"] + 8}
        save_small(io.BytesIO(page.screenshot(clip=top)), ROOT / "docs/report.png")


if __name__ == "__main__":
    pages = [page for page in PAGES if page.parent != ROOT and pictures_of(page)]
    for path in [Path(name).absolute() for name in sys.argv[1:]] or pages:
        (photograph_report if path.suffix == ".html" else draw_example)(path)
