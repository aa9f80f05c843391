"""`popout.evaluate` and its command, on the built-in sample."""

import base64
import json
import re
import shutil
from html.parser import HTMLParser

import pytest
from PIL import Image
from typer.testing import CliRunner

import popout
from popout import InputError
from popout.cli import app
from popout.data.sample import write_sample
from popout.evaluation.selection import EXEMPLARS, INCOMPLETE, TRAINED, UNLABELLED, in_split, select
from popout.io.images import read_image
from popout.io.labels.entry import Entry
from popout.io.labels.folder import read_labels
from popout.training.closed_set.job import train_on

ODD = "<img src=x> & co"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """The images 0000, 0004 and 0008 are for validation, and the other six for training. Cats have an odd name."""
    write_sample(folder := tmp_path_factory.mktemp("evaluate") / "sample", 9)
    for file in folder.glob("Annotations/*.xml"):
        file.write_text(file.read_text().replace(">cat<", ">&lt;img src=x&gt; &amp; co<"))
    return folder


@pytest.fixture(scope="module")
def trained(sample, model):
    entries, folder = in_split(read_labels(sample).entries, "train"), sample.with_name("trained")
    train_on(entries, folder, model, effort=0)
    return popout.load(folder, "cpu")


@pytest.fixture
def data(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "data")


def test_a_trained_model_is_scored_on_the_held_out_split(sample, trained):
    evaluation = popout.evaluate(sample, trained)
    objects = sum((sample / f"Annotations/000{i}.xml").read_text().count("<object>") for i in (0, 4, 8))
    assert (evaluation.images, evaluation.objects, evaluation.splits) == (3, objects, ["val"])
    assert list(evaluation.classes) == trained.classes and evaluation.ap50 > 80 and not evaluation.left_out
    assert evaluation.pascal["box_ap50"] == pytest.approx(evaluation.ap50, abs=1)
    assert re.search(r"^mean +3 .*Suggested threshold: .*Too few images to tell", str(evaluation), re.M | re.S)


def test_training_images_are_refused_or_left_out_even_as_copies(data, trained):
    with pytest.raises(InputError, match=r"Left out 6 images that the model was trained on, such as 0001\.jpg"):
        popout.evaluate(data, trained, split="train")
    Image.open(data / "JPEGImages/0001.jpg").resize((600, 450)).save(data / "JPEGImages/0004.jpg", quality=60)
    evaluation = popout.evaluate(data, trained)
    assert evaluation.images == 2 and evaluation.left_out == {TRAINED: ["JPEGImages/0004.jpg"]}


def test_the_images_of_exemplars_are_left_out(sample, model, tmp_path):
    for name in ("JPEGImages/0004.jpg", "Annotations/0004.xml"):
        shutil.copy(sample / name, tmp_path)
    evaluation = popout.evaluate(sample, model, examples=tmp_path)
    assert evaluation.images == 2 and evaluation.left_out == {EXEMPLARS: ["JPEGImages/0004.jpg"]}
    assert "are not scored" in evaluation.warnings[-1]
    drawn = popout.evaluate(sample, model, exemplars=1, limit=1)
    assert drawn.images == 1 and len(drawn.classes) == 4 and not drawn.left_out


def test_the_command_prints_json_names_bad_files_and_writes_a_report(data, trained, tmp_path):
    (data / "JPEGImages/0008.jpg").write_bytes((data / "JPEGImages/0008.jpg").read_bytes()[:2000])
    file = data / "Annotations/0000.xml"  # A wrong label makes a miss and a false box.
    file.write_text(re.sub(r"<name>(\w+)<", "<name>&lt;img src=x&gt; &amp; co<", file.read_text(), count=1))
    archive = shutil.make_archive(tmp_path / "zipped", "zip", data)
    options = ["--model", str(trained.folder), "--out", str(tmp_path / "out"), "--json"]
    done = CliRunner().invoke(app, ["evaluate", archive, *options])
    printed = json.loads(done.stdout, parse_constant=pytest.fail)
    assert done.exit_code == 1 and "0008.jpg" in done.stderr and printed["images"] == 2 and len(printed["errors"]) == 1

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, values: tags.append((tag, dict(values))), texts.append
    parser.feed((tmp_path / "out/report.html").read_text("utf-8"))
    pictures = [values["src"].removeprefix("data:image/jpeg;base64,") for tag, values in tags if tag == "img"]
    assert len(pictures) >= 2 and all(max(read_image(base64.b64decode(one)).size) >= 320 for one in pictures)
    assert not {tag for tag, _ in tags} & {"script", "link", "a"} and ("table", {"id": "confusion"}) in tags
    assert sum(tag == "svg" for tag, _ in tags) == sum(one["objects"] > 0 for one in printed["classes"].values())
    assert ODD in texts and any(text.startswith("taken for") for text in texts)


def test_splits_and_unusable_labels(sample):
    image = sample / "JPEGImages/0000.jpg"
    entries = [Entry(image, [], split) for split in ("train", "val", "test", "unlisted")]
    assert in_split(entries, None) == entries[1:3] and in_split(entries, "all") == entries
    assert in_split([entries[0], Entry(image, None, "test"), entries[3]], None)[0] == entries[0]
    selection = select([Entry(image), Entry(image, [], complete=False), entries[0]], {}, None, pytest.fail)
    assert selection.entries == entries[:1] and selection.left_out == {UNLABELLED: [image], INCOMPLETE: [image]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no classes of its own"),
        ({"split": "test"}, "gives no test split"),
        ({"split": "valid"}, "split must be one of"),
        ({"limit": 0}, "limit must be"),
        ({"exemplars": 17}, "exemplars must be"),
        ({"exemplars": 1, "examples": "."}, "not both"),
        ({"threshold": 50}, "threshold must be"),
        ({"data": "JPEGImages"}, "no images with labelled boxes"),
        ({"examples": "crops"}, r"searched for are \['dog'\], but .* are labelled with"),
        ({"out": "."}, "is not a report of popout's"),
        ({"out": "report.html/inside"}, "can't be written"),
    ],
)
def test_wrong_calls_say_what_is_wrong(data, model, options, message, monkeypatch):
    monkeypatch.chdir(data)
    (data / "report.html").write_text("mine")
    (data / "crops/dog").mkdir(parents=True)
    Image.new("RGB", (30, 30)).save(data / "crops/dog/a.png")
    with pytest.raises(InputError, match=message):
        popout.evaluate(**{"data": ".", "model": model} | options)
    assert (data / "report.html").read_text() == "mine"
