import os
import subprocess
import sys

import pytest

from popout import ModelError
from popout.backbones.weights import locate
from popout.config import DINOV2


def test_without_a_network_the_error_leads_to_a_working_folder(tmp_path):
    script = [sys.executable, "-c", "import popout; popout.load()"]
    offline = {k: v for k, v in os.environ.items() if k != "POPOUT_WEIGHTS"} | {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
    }
    errors = subprocess.run(script, env=offline, capture_output=True, text=True).stderr
    assert f"as FOLDER/{DINOV2.relative_path} and set POPOUT_WEIGHTS=FOLDER" in errors
    (tmp_path / DINOV2.relative_path).parent.mkdir()
    (tmp_path / DINOV2.relative_path).symlink_to(locate(DINOV2))
    subprocess.run(script, env=offline | {"POPOUT_WEIGHTS": str(tmp_path)}, check=True)


def test_other_weights_are_refused(tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_bytes(b"other")
    monkeypatch.setenv("POPOUT_WEIGHTS", str(tmp_path))
    with pytest.raises(ModelError, match="damaged, or is not timm/"):
        locate(DINOV2)
