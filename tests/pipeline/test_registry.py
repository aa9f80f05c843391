"""Champions, rollbacks and swaps, with a real MLflow server."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
from mlflow import MlflowClient

from popout import ModelError
from popout.io.manifest import BUNDLED, Manifest
from popout.structures.result import png_bytes
from popout.tracking.champion import compare, roll_back
from popout.tracking.run import Run
from popout.tracking.tracker import Tracker
from serving.local import COMMAND, local_server

NAME = "popout-café-fast"
ORIGIN = dict.fromkeys(("data_sha256", "protocol_sha256", "git_commit", "code_sha256", "precision"), "same")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """The tests below go on from one another's state."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        subprocess.Popen(command, cwd=tmp_path_factory.mktemp("team"), env=variables, start_new_session=True) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            patch.setenv("no_proxy", "127.0.0.1")
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            yield MlflowClient()
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            os.environ.pop("MLFLOW_EXPERIMENT_ID", None)


@pytest.fixture
def register(registry, tmp_path):
    model = shutil.copytree(BUNDLED, tmp_path / "model")
    (tmp_path / "report").mkdir()

    def register(seed, corloc, measure=pytest.fail, **origin):
        metrics = {"val": {"corloc": corloc}, "bundled_val": {"corloc": 40.0}, "test": {"corloc": 100 - corloc}}
        parameters = {"method": "fast", "start.weights": "bundled", "seed": seed}
        run = Run(NAME, parameters, ORIGIN | origin, {"train_images": 9}, metrics, {"a": [(1, 0.5)]})
        return Tracker().register(run, model, tmp_path / "report", measure)

    return register


def aliases(registry):
    return {alias: int(number) for alias, number in registry.get_registered_model(NAME).aliases.items()}


def test_tighter_boxes_outweigh_the_other_verbs():
    old = {"detect_ap50": 70, "detect_ap75": 20, "detect_f1": 70, "identify_map": 95, "box_ap50": 80, "corloc": 80}
    assert compare(old | {"detect_ap75": 45, "identify_map": 70, "box_ap50": 50}, old)[0]
    assert not compare(old | {"detect_ap75": 10, "identify_map": 100}, old)[0]


def test_the_champion_moves_only_to_a_model_that_is_no_worse(registry, register):
    assert [register(*run).alias for run in ((1, 60), (2, 50), (3, 60))] == ["champion", "challenger", "champion"]
    assert aliases(registry) == {"champion": 3, "challenger": 2} and register(2, 50).version == 2
    entry = registry.get_model_version(NAME, 2)
    assert "50.00, against the champion's 60.00" in entry.tags["decision"] and ORIGIN.items() <= entry.tags.items()
    assert "+10.0" in entry.description and "model_card.md" in [f.path for f in registry.list_artifacts(entry.run_id)]


def test_on_other_validation_data_the_champion_is_measured_again(register):
    outcome = register(4, 70, lambda uri: {f"models:/{NAME}/3": {"corloc": 80}}[uri], protocol_sha256="other")
    assert outcome.alias == "challenger" and "80.00" in outcome.reason


def test_one_command_rolls_the_registry_and_a_server_back(registry, register, park, tmp_path_factory):
    weights = Manifest.read(BUNDLED).fingerprint[:12]
    with local_server(
        tmp_path_factory.mktemp("server"), "--model", f"models:/{NAME}@champion", "--workers", 1, "--large-workers", 0
    ) as server:
        assert server.post("proposals", {"image": png_bytes(park)}).json()["model"] == f"{NAME}/3+{weights}"
        subprocess.run([*COMMAND, "rollback", NAME, "--swap", "--dir", server.folder], check=True)
        assert server.post("proposals", {"image": png_bytes(park)}).json()["model"] == f"{NAME}/1+{weights}"
    assert aliases(registry)["champion"] == 1 and "rolled back" in register(3, 60).reason
    with pytest.raises(ModelError, match="no earlier champion"):
        roll_back(NAME, None)
    assert roll_back(NAME, 3).version == 3 and aliases(registry) == {"champion": 3}
    with pytest.raises(ModelError, match="can't be rolled back"):
        roll_back("popout-other-fast", None)
