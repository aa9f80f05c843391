import errno
import io
import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import typer

from popout import PopoutError
from popout.cli import COMMANDS, app, main
from popout.cli.serve import serve


@pytest.fixture
def popout(model, photos, park, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that has cat.png and in/park.png."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    photos["chelsea"].save("cat.png")
    park.save("in/park.png")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["popout", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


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
    assert "typer" in imported and not imported & {"numpy", "torch", "PIL", "joblib", "aiohttp", "mlflow"}
