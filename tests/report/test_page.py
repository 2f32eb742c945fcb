"""The page, in a real browser."""

import shutil

import pytest

from tests.support.studies import bids_run, read_tsv


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_context(offline=True).new_page()
        browser.close()


@pytest.mark.parametrize("width", [1280, 375])
def test_it_opens_alone_with_the_verdict(page, trained, tmp_path, width):
    shutil.copy(trained.folder / "report.html", "alone.html")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": width, "height": 700})
    page.goto((tmp_path / "alone.html").as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    text, box = page.inner_text("#verdict"), page.locator("#verdict").bounding_box()
    assert f"On simulated data, test accuracy is {trained.accuracy:.3f}" in text
    assert "chance is 0.200" in text and "baseline" in text
    assert box["y"] + box["height"] < 700
    assert page.locator("img").first.get_attribute("alt") == "Decoding performance"
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 11
    assert "Time in the run alone predicts" in page.inner_text(".warning >> nth=-1")
    assert "shifted by 5 s" in page.inner_text("#methods")


def test_labels_stay_text(page, quick):
    names = ["<img src=x onerror=document.title=1>", "=SUM(1)", r"$\frac$ ../ü{{7*7}}"]
    for subject in "123":
        bids_run("d", subject, events=[(10 + 20 * n, 10, name) for n, name in enumerate(names)])
    result = quick("d", model="linear", maps=True)
    page.goto((result.folder / "report.html").as_uri())
    assert all(name in page.locator("body").text_content() for name in names)
    assert page.locator("img[src=x]").count() == 0
    assert len(list((result.folder / "maps").glob("*.nii.gz"))) == 3
    assert set(result.predictions["true"]) == set(names)
    assert "'=SUM(1)" in {row["true"] for row in read_tsv(result.folder / "predictions.tsv")}


def test_labels_that_no_figure_could_show(page, quick):
    names = ["顔", "家", "x" * 300, "c10", "c2"]
    for subject in "123":
        bids_run("d", subject, events=[(5 + 12 * n, 8, name) for n, name in enumerate(names)])
    result = quick("d", model="lda", maps=True)
    assert result.classes == sorted(names)
    assert len(list((result.folder / "maps").glob("*.nii.gz"))) == 5
    page.goto((result.folder / "report.html").as_uri())
    assert f"Class 3 is {'x' * 300}; Class 4 is 家; Class 5 is 顔." in page.inner_text("body")
    shown = page.evaluate("[...document.images].map(i => i.alt)")
    assert shown.index("The map of c2") < shown.index("The map of c10")
