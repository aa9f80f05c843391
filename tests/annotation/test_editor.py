"""The editor in real browsers, with its server and from disk. Each browser keeps one profile through all the tests."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from selenium.webdriver import Keys

import popout
from benchmarks import browsers
from popout.annotation.edits import Edits
from popout.annotation.naming import Naming
from popout.annotation.review import PageImage, write_page
from popout.io.exports.export import Label, LabelledImage
from tests.blocks import blocks

ODD = '</script><img src=x onerror="document.title=1"> é'
RED, OTHER_RED, BLUE, PINK = blocks(0)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def user(request, downloads):
    if not shutil.which(browsers.DRIVERS[request.param]):
        pytest.skip(f"needs {browsers.DRIVERS[request.param]} on PATH")
    with browsers.start(request.param, downloads) as driver:
        yield browsers.Hands(driver)


def near(found, expected):
    return len(found) == len(expected) and np.allclose([box[1:5] for box in found], expected, atol=1.5)


def kinds(user):
    return [(name, kind[0]) for name, *_, kind in user.boxes()]


def export(user, format):
    before = user.run("return document.getElementById('task').textContent = 'old'")
    user.click("#show-export")
    user.click(f"#export-format [value={format}]")
    user.click("#export-start")
    user.until(lambda: user.text("#task") != before and user.text("#task").startswith("Exported"))
    user.click("#export-close")


def same(picture, exported):
    return sorted(box[:5] for box in picture) == sorted(row[:5] for row in exported)


def test_a_data_set_is_made_with_the_mouse_and_the_export_is_the_picture(user, label, boxes):
    with label() as app:
        user.visit(app.url)
        user.drag(*RED, meanwhile=Keys.ENTER)  # The key that finishes an image costs no box that is being drawn.
        user.type_name("red")
        user.until(lambda: kinds(user) == [("red", "c"), ("red", "s"), ("red", "s")])
        user.point(50, 200)
        user.until(lambda: len(user.boxes()) == 4)
        user.click("#rename")
        assert user.run("return document.getElementById('name').value") == ""
        user.type_name(ODD)
        user.until(lambda: kinds(user) == [("red", "c"), ("red", "s"), ("red", "s"), (ODD, "c")])

        user.drag(150, 70, 170, 80)  # Move a suggestion, and then pull its corner.
        user.drag(200, 110, 220, 130)
        user.click("#zoom-in")
        user.point(250, 190)
        user.click("#delete")
        wanted = [RED, (140, 50, 220, 130), BLUE]
        assert near(user.boxes(), wanted)
        user.click("#zoom")
        user.click("#tool-select")
        user.drag(5, 5, 300, 140)
        user.click("#selection-classes :last-child")
        assert kinds(user) == [(ODD, "c")] * 3
        for button in ("undo", "undo", "redo"):
            user.click(f"#{button}")
        first = user.boxes()
        assert near(first, wanted) and kinds(user) == [("red", "c"), ("red", "c"), (ODD, "c")]

        user.click("#finish")
        user.until(lambda: user.text("#file") != "0.png" and kinds(user)[-1:] == [(ODD, "s")])
        assert "0 of 3 boxes" in user.text("#quality") and user.text("#progress-text").startswith("1 of 4")
        user.driver.find_element("css selector", "#classes [data-name=red] input").send_keys(Keys.END)
        user.until(lambda: kinds(user) == [(ODD, "s")] and not user.text("#activity"))
        second, name = user.boxes(), user.text("#file")
        export(user, "coco")
        assert same(first, boxes("out")["0.png"]) and same(second, boxes("out")[name]) and len(boxes("out")) == 4
        assert user.driver.title == "popout label" and not app.session.problems


def test_the_keys_do_everything_and_classes_are_queried_merged_and_deleted(user, label, boxes):
    with label() as app:
        user.visit(app.url)
        user.press(*[Keys.LEFT] * 3, Keys.UP, "+", "f", "w")
        user.type_name("dog")
        ((_, *made, _),) = [box for box in user.boxes() if box[5] == "confirmed"]
        user.press(Keys.RIGHT, Keys.RIGHT)
        user.press(Keys.DOWN, holding=Keys.SHIFT)
        assert near([box for box in user.boxes() if box[5] == "confirmed"], [np.add(made, (2, 0, 2, 1))])
        user.press("n")
        user.type_name("dgo")
        assert "“dgo” is nearly the same as “dog”" in user.text("#question-text")
        user.press(Keys.ENTER)
        user.until(lambda: not user.run("return document.getElementById('question').open"))
        assert user.texts("#classes .choose span") == ["dog"]
        user.press("x")
        user.drag(*RED)
        user.drag(*BLUE)
        user.press("n")
        user.type_name("blue")
        user.until(lambda: kinds(user) == [("dog", "c"), ("dog", "s"), ("dog", "s"), ("blue", "c")])
        user.press(Keys.ESCAPE, "jjj", "2")
        assert kinds(user)[2] == ("blue", "c")
        user.press(Keys.ENTER)
        user.until(lambda: user.text("#file") != "0.png")
        export(user, "yolo")

        user.press("g")  # The pink block is the odd one among the blue.
        user.until(lambda: user.run("return !document.getElementById('crops').hidden"))
        user.click("#crops-kind [value=confirmed]")
        user.press(Keys.ESCAPE, Keys.RIGHT, " ", "x", "v")
        assert user.texts("#counts td")[::3] == ["2", "1"]
        user.click("#overview-state [value=finished]")
        assert user.texts("#overview-cards span") == ["0.png"]
        user.click("#overview-cards button")
        user.click("[aria-label='Rename or merge dog']")
        user.type_name("a red one")
        export(user, "yolo")
        assert yaml.safe_load(Path("out/data.yaml").read_text())["names"] == ["blue", "a red one"]
        user.click("[aria-label='Delete blue']")
        user.press(Keys.ENTER)
        user.until(lambda: kinds(user) == [("a red one", "c")] * 2)
        user.press("u")
        user.click("[aria-label='Rename or merge blue']")
        user.click("#namer-choices button")
        user.press(Keys.ENTER)
        user.until(lambda: kinds(user) == [("a red one", "c")] * 3)
        export(user, "coco")
        assert same(user.boxes(), boxes("out")["0.png"])
        assert [one["name"] for one in json.loads(Path("out/annotations.json").read_text())["categories"]] == [
            "a red one"
        ]


def test_edits_survive_a_second_tab_a_reload_and_a_stopped_server(user, label):
    def confirmed():
        return [box for box in user.boxes() if box[5] == "confirmed"]

    with label() as app:
        user.visit(app.url)
        user.drag(*RED)
        user.type_name("red")
        user.saved()
        first = user.driver.current_window_handle
        user.driver.switch_to.new_window("tab")
        user.visit(app.url)
        user.drag(*BLUE)
        user.saved()
        user.driver.close()
        user.driver.switch_to.window(first)
        user.until(lambda: near(confirmed(), [RED, BLUE]))
    user.drag(300, 20, 380, 80)
    user.until(lambda: user.text("#saving").startswith("Not saved"))
    with label(app.port) as app:
        user.visit(app.url)
        user.saved()
        assert near(confirmed(), [(300, 20, 380, 80), RED, BLUE])
    assert Path("out/reviewed.json").read_text().count('"box"') == 3


def test_rounds_of_offline_review_never_undo_later_work(user, colours, downloads, boxes):
    def save(name):
        user.press("s")
        user.until(lambda: (file := downloads / "answers.json").exists() and file.stat().st_size)
        return shutil.move(downloads / "answers.json", name)

    def review(file=None):
        summary = popout.annotate("in", "out", review=file, model="fast", device="cpu", threshold=0.3)
        user.visit(Path("out/review.html").resolve().as_uri() + "#1")
        return summary

    review()
    assert kinds(user) == [("object", "s")] * 4 and user.run("return document.querySelector('#pictures img').width")
    user.point(50, 60)
    user.press("n")
    user.type_name("red")
    assert kinds(user) == [("red", "c")]
    assert list(review(save("first.json")).boxes) == ["red"] and user.text("#saving") == "No changes"

    user.point(250, 190)
    user.press("y", "x", "u")  # Undoing a changed answer brings back the one before.
    assert kinds(user) == [("red", "c"), ("red", "s"), ("red", "c")]
    user.drag(50, 60, 60, 75)
    user.visit(user.driver.current_url)
    picture = user.boxes()
    review(save("second.json"))
    assert same(picture, boxes("out")["0.png"]) and near(picture, [OTHER_RED, (30, 45, 90, 105), PINK])

    user.point(250, 190)
    user.press("x", Keys.ENTER)
    user.until(lambda: user.text("#file") != "0.png")
    review(save("third.json"))
    for old in ("first.json", "second.json"):
        assert "older than other decisions" in review(old).notes[0]
        assert same(picture[:2], boxes("out")["0.png"]) and same(picture[:2], user.boxes())
    assert user.text("#saving") == "No changes" and user.text("#progress-text").startswith("1 of 4")


def test_ten_thousand_images_are_counted_filtered_and_paged(user, tmp_path):
    def image(i):
        labels = [Label(["cat", ODD][i % 2], (1, 1, 9, 9), 0.6, id="a")] * bool(i % 10)
        return PageImage(LabelledImage(tmp_path / "x.jpg", f"{ODD}{i}", f"{i:032}", (64, 48), []), labels, {})

    naming = Naming(["cat", ODD])
    write_page(tmp_path, tmp_path, tmp_path / "thumbnails", map(image, range(10_000)), Edits(), naming, "job")
    user.driver.get((tmp_path / "review.html").as_uri())
    user.until(lambda: user.text("#file"))
    user.click("#show-overview")
    assert user.texts("#counts th, #counts td") == ["cat", "0", "4,000", "4,000", ODD, "0", "5,000", "5,000"]
    user.click("#overview-state [value=empty]")
    assert user.text("#overview-page") == "Page 1 of 21" and user.texts("#overview-cards span")[1] == f"{ODD}10"
    assert user.driver.title == "popout review"
