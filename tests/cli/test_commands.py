import csv
import errno
import io
import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import typer

from popout import PopoutError
from popout.cli import COMMANDS, app
from popout.cli.serve import serve
from popout.io.manifest import Manifest


def test_json_equals_the_library(popout, model, park, cat):
    for arguments, expected in (
        (["find", "--like", "cat.png"], model.find(park, cat).to_dict()),
        (["discover", "--top", "3", "--threshold", "0"], model.discover(park, 3, 0).to_dict()),
        (
            ["identify", "--like", "cat.png"],
            {"width": 512, "height": 384, "score": round(model.identify(park, cat), 4)},
        ),
    ):
        status, out, _ = popout(*arguments, "in", "--json", "--device", "cpu")
        assert (status, json.loads(out)) == (0, {"image": "in/park.png", **expected})


def test_a_saved_concept_stands_in_for_its_exemplars(popout, photos):
    photos["chelsea"].save("me@2x,b.png")
    like = ["--like", "in/park.png@300,200,480,320", "--like", "me@2x,b.png"]
    assert popout("concept", "cat.concept", *like)[0] == 0
    assert popout("find", "in", "--concept", "cat.concept") == popout("find", "in", *like)


def test_detect_equals_the_library_from_examples_and_from_concepts(popout, model, park, photos, cat, tmp_path):
    cup = model.concept([photos["coffee"].crop((168, 16, 412, 300))], name="cup")
    for concept in (cat, cup):
        (tmp_path / "crops" / concept.name).mkdir(parents=True)
        concept.like[0].crop.rgb.save(f"crops/{concept.name}/1.png")
    cat.save(tmp_path / "other.concept")
    replace(cup, name=None).save(tmp_path / "cup.concept")
    expected = {"image": "in/park.png", **model.detect(park, [cat, cup], 0.1).to_dict()}
    assert {box["label"] for box in expected["boxes"]} == {"cat", "cup"}
    for given in ("--examples crops", "--concept other.concept cup.concept"):
        status, out, _ = popout("detect", "in", *given.split(), "--json", "--threshold", "0.1", "--device", "cpu")
        assert (status, json.loads(out)) == (0, expected)
    (tmp_path / "crops/cat/broken.png").write_text("junk")
    status, out, errors = popout("detect", "in", "--examples", "crops", "--threshold", "0.1", "--out", "pictures")
    assert status == 1 and "broken.png" in errors and ") cat" in out and len(list(tmp_path.glob("pictures/*"))) == 1


def test_csv_has_a_row_for_each_box_and_no_formula(popout, park, cat, tmp_path):
    park.save("@a;=1.png")
    replace(cat, name=' =HYPERLINK("x",\n"é")').save(tmp_path / "cat.concept")
    command = ["detect", "@a;=1.png", "--concept", "cat.concept", "--threshold", "0.02"]
    boxes, out = json.loads(popout(*command, "--json")[1])["boxes"], popout(*command, "--csv")[1]
    header, *rows = out.splitlines()
    assert header == "image,label,score,xmin,ymin,xmax,ymax" and boxes
    expected = [["'@a;=1.png", '\' =HYPERLINK("x",\\n"é")', box["score"], *box["xyxy"]] for box in boxes]
    assert list(csv.reader(rows, quoting=csv.QUOTE_NONNUMERIC)) == expected


def test_an_image_that_needs_too_many_tiles_is_skipped(popout, park, monkeypatch):
    park.resize((96, 72)).save("in/small.png")
    park.resize((2048, 1536)).save("large.png")
    monkeypatch.setattr("popout.inference.top_down.view_plan.MAX_TILES", 1)
    status, out, errors = popout("find", "large.png", "in/small.png", "--like", "large.png@1200,800,1260,860", "--json")
    assert status == 1 and "large.png would take" in errors and json.loads(out)["image"] == "in/small.png"


def test_index_keeps_the_segmenter_of_accurate(popout, tmp_path):
    assert popout("index", "cat.png", "--out", "mine", "--model", "accurate")[0] == 0
    assert Manifest.read(tmp_path / "mine").config(tmp_path / "mine").segmenter.enabled
    assert not any(b"popout-model-" in file.read_bytes() for file in tmp_path.glob("mine/**/*") if file.is_file())


def test_a_folder_as_users_have_it(popout, park, tmp_path):
    odd = "[red]é <a> & \"b\" @ 'c'\x1b.JPG"
    names = ["in/a.jpg", "in/a.png", "in/sub/a.jpg", f"in/{odd}", os.fsdecode(b"in/latin\xe9.jpg")]
    (tmp_path / "in/sub").mkdir()
    (tmp_path / "in/sub/loop").symlink_to("..")
    for name in names:
        park.resize((64, 48)).save(name)
    for junk in (".DS_Store", "._a.jpg", "Thumbs.db", "a.txt", "a.xml", "broken.jpg"):
        (tmp_path / "in" / junk).write_text("junk")
    before = {path: path.read_bytes() for path in (tmp_path / "in").iterdir() if path.is_file()}
    for out in ("in", "in/pictures", "in"):
        status, printed, errors = popout("discover", "in", "--json", "--out", out)
        assert status == 1 and errors == "popout: in/broken.jpg is empty or not an image\n"
        assert sorted(json.loads(line)["image"] for line in printed.splitlines()) == sorted([*names, "in/park.png"])
    assert len(list((tmp_path / "in/pictures").rglob("*.png"))) == 6
    assert all(path.read_bytes() == content for path, content in before.items())
    assert odd.replace("\x1b", r"\x1b") in popout("identify", "in", "--like", "cat.png", "--out", "scores")[1]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("find in", "--like"),
        ("find empty --like cat.png", "no images in empty"),
        ("find missing.jpg --like cat.png", "missing.jpg"),
        ("find in --like cat.png@0,0,900,90", "cat.png@0,0,900,90 reaches outside the 451 x 300 image"),
        ("find in --like cat.png@1,2,3", "four numbers"),
        ("find in --like cat.png --concept a.concept", "one or the other"),
        ("find in --like cat.png --threshold 7", "threshold"),
        ("discover in --model empty", "not a model"),
        ("discover in --model models:/x@champion", "no mlflow.db"),
        ("concept cat.png --like cat.png", ".concept"),
        ("find in --concept a.concept --concept=b.concept", "--concept takes one value, but is given 2 times"),
        ("detect in", "either --examples PATH or --concept FILE"),
        ("detect in --examples in --concept a.concept", "either --examples PATH or --concept FILE"),
        ("detect in --examples empty", "no usable examples"),
        ("detect in --examples in --json --csv", "not both"),
        ("detect in --model fast", "fast has no classes of its own"),
        ("discover in --csv --counts", "not both"),
        ("discover in --every 0", "every must be"),
        ("discover in --track", "through a video"),
        ("discover in --crops in", "give another folder"),
        ("detect --concept a.concept b.concept", "name an image"),
        ("detect in --concept missing.concept", "missing.concept"),
        pytest.param("detect in --concept" + " a.concept" * 101, "101 classes", id="too many classes"),
        ("annotate in --out out --format voc --masks", "place for masks"),
        ("serve --concepts empty", "no .concept files"),
    ],
)
def test_wrong_calls_say_why(popout, tmp_path, arguments, reason):
    (tmp_path / "empty").mkdir()
    status, out, errors = popout(*arguments.split())
    assert (status, out) == (2, "") and reason in errors


@pytest.mark.parametrize("name", [command.__name__ for command in COMMANDS])
def test_each_commands_help_has_an_example_that_parses(popout, name):
    examples = [line for line in popout(name, "--help")[1].splitlines() if line.strip().startswith(f"popout {name} ")]
    assert examples
    for example in examples:
        typer.main.get_command(app).commands[name].make_context(name, shlex.split(example)[2:])


def test_every_single_value_option_of_every_command_refuses_a_second_value(popout):
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            if option.param_type_name == "option" and not option.is_flag and not option.multiple:
                status, _, errors = popout(name, "in", option.opts[0], "1", option.opts[0], "2")
                assert status == 2 and f"{option.opts[0]} takes one value" in errors


@pytest.mark.parametrize("arguments", ["concept a.concept --like cat.png", "discover in --out pictures"])
def test_a_full_disk_ends_in_a_message(popout, monkeypatch, arguments):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", refuse)
    status, _, errors = popout(*arguments.split())
    assert status == 2 and errors.startswith("popout: the disk is full")


def test_index_ends_in_a_message_when_weights_cant_be_written_and_goes_on_later(popout):
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", sys.executable, "-B", "-m", "popout"]
    assert popout("index", "cat.png", "--out", "model")[0] == 0  # The features are now cached, so the weights fail.
    done = subprocess.run([*limited, "index", "cat.png", "--out", "model"], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("popout: ") and "File too large" in done.stderr
    assert popout("discover", "cat.png", "--model", "model")[0] == popout("index", "cat.png", "--out", "model")[0] == 0


def test_a_name_that_the_outputs_encoding_lacks_is_escaped(popout, park, monkeypatch):
    park.save("in/猫.png")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert popout("discover", "in")[0] == 0 and rb"in/\u732b.png" in pipe.buffer.getvalue()


def test_serving_on_windows_is_refused_with_a_reason(monkeypatch):
    monkeypatch.setattr("popout.cli.serve.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(PopoutError, match="WSL or Docker"):
        serve()


def test_version(popout):
    assert popout("--version") == (0, f"popout {version('popout')}\n", "")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "popout", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "typer" in imported and not imported & {
        "numpy",
        "torch",
        "PIL",
        "joblib",
        "aiohttp",
        "mlflow",
        "transformers",
    }


def test_the_fast_model_never_imports_transformers(popout):
    assert popout("concept", "cat.concept", "--like", "cat.png")[0] == 0
    script = "import sys; sys.modules['transformers'] = None; import popout.cli; popout.cli.main()"
    command = [sys.executable, "-c", script, "detect", "in", "--concept", "cat.concept", "--out", "pictures", "--csv"]
    assert subprocess.check_output(command, text=True).startswith("image,label")
