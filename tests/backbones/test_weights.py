import hashlib
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from popout import ModelError
from popout.backbones.weights import REVISIONS, locate
from popout.config import DINO, DINOV2, SAM, PretrainedWeights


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


CONTENT = b"small stand-in weights"
SMALL = PretrainedWeights(DINOV2.repository, hashlib.sha256(CONTENT).hexdigest())
PINNED = REVISIONS[SMALL.repository]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache and a hub on loopback that has only the pinned revision. Yields the paths downloaded from it."""
    downloads = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if f"/resolve/{PINNED}/" in self.path else 404)
            for header in {"X-Repo-Commit": PINNED, "ETag": SMALL.sha256, "Content-Length": len(CONTENT)}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            downloads.append(self.path)
            self.do_HEAD()
            self.wfile.write(CONTENT)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        download = partial(huggingface_hub.hf_hub_download, endpoint=f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", partial(download, token=False))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("POPOUT_WEIGHTS", raising=False)
        yield downloads
        server.shutdown()


def test_the_pinned_revision_is_downloaded_once(hub):
    assert locate(SMALL).read_bytes() == locate(SMALL).read_bytes() == CONTENT
    assert hub == [f"/{SMALL.repository}/resolve/{PINNED}/model.safetensors"]


@pytest.mark.parametrize("link_deleted", [False, True])
def test_damaged_weights_in_the_cache_are_repaired(hub, link_deleted):
    (path := locate(SMALL)).write_bytes(b"damaged")
    if link_deleted:
        path.unlink()
    assert locate(SMALL).read_bytes() == CONTENT


def test_the_same_weights_cached_under_another_commit_are_used(hub, tmp_path):
    folder = tmp_path / f"models--{SMALL.repository.replace('/', '--')}"
    for name, content in (("refs/main", b"0" * 40), (f"snapshots/{'0' * 40}/model.safetensors", CONTENT)):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(content)
    assert locate(SMALL).read_bytes() == CONTENT and not hub


def test_other_weights_are_refused(tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_bytes(b"other")
    monkeypatch.setenv("POPOUT_WEIGHTS", str(tmp_path))
    with pytest.raises(ModelError, match="damaged, or is not timm/"):
        locate(DINOV2)


@pytest.mark.parametrize("wanted", [SAM, DINO])
def test_a_folder_with_only_the_encoder_lacks_the_other_weights(wanted, tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").symlink_to(locate(DINOV2))
    monkeypatch.setenv("POPOUT_WEIGHTS", str(tmp_path))
    with pytest.raises(ModelError, match=f"lacks the weights.*FOLDER/{wanted.relative_path}") as raised:
        locate(wanted)
    assert ("--model fast" in str(raised.value)) == (wanted == SAM) and locate(DINOV2).parent == tmp_path


def test_without_a_network_accurate_names_fast_and_a_folder_serves_instead(tmp_path, monkeypatch):
    (tmp_path / SAM.relative_path).parent.mkdir()
    (tmp_path / SAM.relative_path).symlink_to(locate(SAM))
    monkeypatch.delenv("POPOUT_WEIGHTS", raising=False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match=r"can't be downloaded.*--model fast"):
        locate(SAM)
    monkeypatch.setenv("POPOUT_WEIGHTS", str(tmp_path))
    assert locate(SAM) == tmp_path / SAM.relative_path
