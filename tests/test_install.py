import json
import os
import subprocess
import sys
import zipfile

from tests.imports import ROOT


def test_the_wheel_works_outside_the_checkout(park, photos, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 10_000_000
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    park.save(tmp_path / "park.png")
    photos["chelsea"].save(tmp_path / "cat.png")
    script = "import popout.cli; assert '/site/popout' in popout.cli.__file__; popout.cli.main()"
    printed = subprocess.check_output(
        [sys.executable, "-c", script, "find", "park.png", "--like", "cat.png", "--json"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
    )
    assert len(json.loads(printed)["boxes"]) == 1
