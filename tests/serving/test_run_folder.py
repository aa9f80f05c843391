"""`serve --dir` changes nothing in its folder that is not its own."""

import shutil

import pytest

from popout import InputError
from popout.serving.run_folder import run_folder, write_key_file

THEIRS = ["key_file.json", "logs/java.log", "logs/ts_log.log", "config.properties"]


def test_another_programs_key_and_logs_are_left_alone(tmp_path):
    (tmp_path / "logs").mkdir()
    for name in THEIRS:
        (tmp_path / name).write_text("theirs")
    for _ in range(2):
        with run_folder(tmp_path) as (_, logs):
            assert write_key_file(tmp_path, b"ours").read_bytes() == b"ours" and logs == tmp_path / "popout.logs"
    assert {(tmp_path / name).read_text() for name in THEIRS} == {"theirs"}


def test_a_key_file_that_was_replaced_meanwhile_is_left_alone(tmp_path):
    with run_folder(tmp_path):
        write_key_file(tmp_path, b"ours").write_text("theirs")
    assert (tmp_path / "key_file.json").read_text() == "theirs"


def test_what_a_killed_server_left_is_cleared(tmp_path):
    with run_folder(tmp_path / "running") as (_, logs):
        (logs / "java.log").touch()
        write_key_file(tmp_path / "running", b"old")
        killed = shutil.copytree(tmp_path / "running", tmp_path / "killed")
    with run_folder(killed) as (run, logs):
        assert not list(run.iterdir()) and logs == killed / "logs"
        assert write_key_file(killed, b"new") == killed / "key_file.json"
    assert sorted(path.name for path in killed.iterdir()) == ["logs", "popout.lock"]


def test_a_run_folder_that_no_server_made_is_not_deleted(tmp_path):
    (tmp_path / "popout.run").mkdir()
    for _ in range(2):
        with pytest.raises(InputError, match="--dir"), run_folder(tmp_path):
            pass
    assert (tmp_path / "popout.run").exists()
