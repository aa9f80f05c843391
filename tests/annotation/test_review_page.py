"""review.html, from disk, in a real browser."""

import os
import shutil

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.support.wait import WebDriverWait

from popout.annotation.corrections import read_corrections
from popout.annotation.review import write_page
from popout.io.exports.export import Label, LabelledImage

ODD = '</script><img src=x onerror="document.title=1"> é'


@pytest.fixture
def browser(tmp_path):
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and chromedriver on PATH")
    options = ChromeOptions()
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    for flag in ["headless", "no-first-run", "window-size=1400,900", *(f"disable-{name}" for name in quiet)]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    with Chrome(options, ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def visit(browser, folder):
    """Loads the page afresh, and gives the line that counts its cards and corrections."""
    browser.execute_script("onbeforeunload = null")
    browser.get((folder / "review.html").as_uri())
    return WebDriverWait(browser, 20, 0.01).until(lambda _: texts(browser, "#count")[0])


def test_a_user_confirms_names_draws_and_saves(browser, job, boxes, tmp_path):
    visit(browser, tmp_path / "out")
    ActionChains(browser).send_keys("nu", "n", "y", Keys.ENTER, "my pet", Keys.ENTER).perform()
    stage, drag = browser.find_element("id", "stage"), ActionChains(browser)
    drag.click_and_hold(stage).move_by_offset(90, 60).release().send_keys(ODD, Keys.ENTER).perform()
    visit(browser, tmp_path / "out")
    assert [text[0] for text in texts(browser, "figcaption")[:3]] == list("✗✓✓")
    ActionChains(browser).send_keys("s").perform()
    WebDriverWait(browser, 20).until(lambda _: (tmp_path / "answers.json").exists())
    no, yes, named, drawn = read_corrections(tmp_path / "answers.json")
    assert [(a.yes, a.new) for a in (no, yes, named, drawn)] == [(False, False), (True, False), *[(True, True)] * 2]
    assert np.allclose(drawn.xyxy[:2], (200, 150), atol=2) and (named.label, drawn.label) == ("my pet", ODD)
    summary, after = job(review=tmp_path / "answers.json"), boxes(tmp_path / "out")
    assert (
        all((a.label, *a.xyxy, 1.0) in after[a.image] for a in (yes, named, drawn)) and summary.confirmed.total() == 3
    )
    assert {"my pet", ODD} < summary.boxes.keys() and len(list((tmp_path / "out/concepts").iterdir())) == 6
    assert visit(browser, tmp_path / "out").endswith("corrections: 0") and browser.title == "popout review"
    assert texts(browser, "#stage image") == ["", ""]  # the thumbnail and the original have both loaded


@pytest.fixture
def small_page(tmp_path):
    label = Label("cat", (1, 1, 9, 9), 0.6)
    images = [LabelledImage(tmp_path / "x.jpg", f"{i}.jpg", f"{i:032}", (64, 48), [label]) for i in range(3)]
    write_page(tmp_path, tmp_path, tmp_path / "thumbnails", images, ["cat"], 0.5, [])
    return tmp_path


def test_corrections_survive_every_reload(browser, small_page):
    visit(browser, small_page)
    ActionChains(browser).send_keys("yn").perform()
    assert {visit(browser, small_page) for _ in range(60)} == {"1 of 3; corrections: 2"}


def test_two_tabs_keep_each_others_corrections(browser, small_page):
    visit(browser, small_page)
    first = browser.current_window_handle
    browser.switch_to.new_window("tab")
    visit(browser, small_page)
    ActionChains(browser).send_keys(Keys.RIGHT, "n").perform()
    browser.switch_to.window(first)
    WebDriverWait(browser, 20).until(lambda _: texts(browser, "#count") == ["1 of 3; corrections: 1"])
    ActionChains(browser).send_keys("y").perform()
    visit(browser, small_page)
    assert texts(browser, "figcaption") == ["✓ cat", "✗ cat", "cat 0.60"]


def test_ten_thousand_images_are_sorted_filtered_and_paged(browser, tmp_path):
    def labels(i):
        return [Label(["cat", ODD][i % 2], (1, 1, 9, 9), 0.5 + i // 2 / 10_000)] * bool(i % 10)

    images = (
        LabelledImage(tmp_path / "x.jpg", f"{ODD}{i}", f"{i:032}", (64, 48), labels(i)) for i in range(10_000)[::-1]
    )
    write_page(tmp_path, tmp_path, tmp_path / "thumbnails", images, ["cat", ODD], 0.5, [])
    visit(browser, tmp_path)
    captions = texts(browser, "figcaption")
    assert len(captions) == 48 and captions[0] == f"{ODD} 0.50" and captions[7::8] == ["no box"] * 6
    assert (
        texts(browser, "#count, #file") == ["1 of 10000; corrections: 0", f"{ODD}1"]
        and browser.title == "popout review"
    )
    browser.find_element("id", "class").send_keys("cat")
    browser.find_element("id", "least").send_keys(".9")
    assert texts(browser, "#count") == ["1 of 800; corrections: 0"] and set(texts(browser, "figcaption")) <= {
        "cat 0.90",
        "cat 0.91",
    }
