import sys

import pytest

from popout.cli import main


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
