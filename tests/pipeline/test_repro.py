"""The real pipeline, with DVC and MLflow, on a small sample."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from mlflow import MlflowClient
from requests import Session

import popout
from pipelines.workspace import CHECKOUT, environment, prepare
from popout.indexing.adapt import adapt
from popout.manifest import Manifest
from popout.result import png_bytes
from popout.serving.archives import archived_manifests
from popout.serving.launcher import serving
from popout.training.sample import write_sample

NAME = "popout-sample-fast"
SMALL = {
    "sample": {"images": 24},
    "ingest": {"folder": "data/sample"},
    "compose": {"families": 2},
    "train_association": {"epochs": 2},
    "train_background": {"epochs": 1, "box_epochs": 1},
    "evaluate": {"sets": 1},
}


def run(workspace, *command):
    done = subprocess.run(command, cwd=workspace, env=environment(workspace, workspace), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def stages_run(workspace, changes):
    prepare(workspace, changes)
    return re.findall(r"Running stage '(\w+)'", run(workspace, "dvc", "repro"))


def registry(workspace):
    return MlflowClient(f"sqlite:///{workspace}/mlflow.db")


def metrics(workspace, name):
    return json.loads((workspace / f"metrics/{name}.json").read_text())


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Built by `mlflow run`. The tests below go on from one another's state."""
    folder = tmp_path_factory.mktemp("pipeline")
    prepare(folder, SMALL)
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy2(CHECKOUT / name, folder)
    (folder / ".venv").mkdir()
    (folder / ".venv/installed").touch()
    (folder / ".venv/bin").mkdir()
    (folder / ".venv/bin/dvc").symlink_to(shutil.which("dvc", path=environment(folder)["PATH"]))
    write_sample(folder / "data/benchmarks/again", 6)
    run(folder, "mlflow", "run", ".", "--env-manager", "local")
    return folder


def test_one_run_holds_parameters_curves_figures_and_pictures(workspace):
    client = registry(workspace)
    recorded = client.get_run(client.get_model_version_by_alias(NAME, "champion").run_id)
    figures = metrics(workspace, "model")["val"]
    assert min(figures[name] for name in ("identify_map", "location_map", "box_ap50", "eer")) > 70
    assert {name: recorded.data.metrics[f"val/{name}"] for name in figures} == figures
    assert recorded.data.params["train_association.epochs"] == "2.0" and "mlflow.parentRunId" in recorded.data.tags
    assert len(client.get_metric_history(recorded.info.run_id, "loss/background/presence")) > 3
    assert "find_0.png" in [file.path for file in client.list_artifacts(recorded.info.run_id)]
    assert not list((workspace / "mlruns").rglob("*.pkl"))


def test_what_was_built_is_what_is_registered_and_packed(workspace):
    built = Manifest.read(workspace / "data/model")
    assert archived_manifests(workspace / "data/archives") == dict.fromkeys(
        ("identify", "localise", "proposals", "saliency"), built
    )
    script = f"""
import json, mlflow, popout
model, image = popout.load("models:/{NAME}@champion"), open("data/sample/JPEGImages/0000.jpg", "rb").read()
assert mlflow.pyfunc.load_model("models:/{NAME}/1").predict([image]) == [json.dumps(model.discover(image).to_dict())]
print(model.manifest.fingerprint)
"""
    assert run(workspace, sys.executable, "-c", script).strip() == built.fingerprint


def test_benchmarks_get_the_papers_tables(workspace):
    figures = metrics(workspace, "model")
    assert figures["again_k4"]["box_ap50"] > 70 and figures["again_stage1"]["identify_map"] > 70
    client = registry(workspace)
    run_id = client.get_model_version_by_alias(NAME, "champion").run_id
    assert client.get_run(run_id).data.metrics["again_k16/eer"] == figures["again_k16"]["eer"]
    assert [file.path for file in client.list_artifacts(run_id, "again")] == [
        "again/reliability.png",
        "again/tables.md",
    ]
    assert "| coin |" in (workspace / "data/report/again/tables.md").read_text()


def test_a_second_run_does_nothing(workspace):
    assert stages_run(workspace, SMALL) == []


def test_a_worse_model_reruns_only_what_follows_and_stays_challenger(workspace):
    champion = Manifest.read(workspace / "data/champion")
    shutil.rmtree(workspace / "data/benchmarks/again")
    ruined = SMALL | {"train_background": {"epochs": 1, "box_epochs": 1, "learning_rate": 0.1}}
    assert stages_run(workspace, ruined) == ["train_background", "assemble", "evaluate", "register"]
    aliases = registry(workspace).get_registered_model(NAME).aliases
    assert {alias: int(number) for alias, number in aliases.items()} == {"champion": 1, "challenger": 2}
    assert Manifest.read(workspace / "data/champion") == champion != Manifest.read(workspace / "data/model")


def test_bare_images_build_the_same_discovery_half(workspace, park):
    labelled = Manifest.read(workspace / "data/model").files
    (workspace / "Bare Images").mkdir()
    for stem in (workspace / "data/sample/ImageSets/Main/train.txt").read_text().split():
        shutil.copy(workspace / f"data/sample/JPEGImages/{stem}.jpg", workspace / f"Bare Images/{stem[::-1]}.jpg")
    stages_run(workspace, SMALL | {"ingest": {"folder": "Bare Images"}})
    assert Manifest.read(workspace / "data/model").files == {k: v for k, v in labelled.items() if "top_down" not in k}
    assert metrics(workspace, "registration")["name"] == "popout-bare-images-fast"
    assert list(archived_manifests(workspace / "data/archives")) == ["proposals", "saliency"]
    with pytest.raises(popout.ModelError, match="only discover"):
        popout.load(workspace / "data/model").concept([park])


def test_the_index_command_builds_the_same_discovery_half(workspace, tmp_path):
    adapt(list((workspace / "Bare Images").iterdir()), tmp_path / "model", None, "auto", pytest.fail)
    assert Manifest.read(workspace / "data/model").files.items() < Manifest.read(tmp_path / "model").files.items()


def test_the_paper_method_is_built_and_compared_under_the_same_names(workspace, park, cat):
    paper = yaml.safe_load((CHECKOUT / "params.yaml").read_text())["paper_train"]["short"]
    changes = {"method": "paper", "paper_train": {"short": paper | {"steps": [60, 10], "layers": 1, "side": 16}}}
    stages_run(workspace, SMALL | changes)
    client = registry(workspace)
    ours, fast = (
        client.get_run(client.get_model_version_by_alias(name, "champion").run_id).data.metrics
        for name in ("popout-sample-paper", NAME)
    )
    assert {name for name in fast if name.startswith("val/")} <= ours.keys() and "loss/unified_4_windows/same" in ours
    model = popout.load(workspace / "data/champion")
    with serving(workspace / "data/archives", workspace / "server", 0, packed=True) as server, Session() as session:
        session.trust_env, session.headers["Authorization"] = False, f"Bearer {server.key}"
        image, like = {"image": png_bytes(park)}, {"exemplar_0": png_bytes(cat.like[0].crop.rgb)}
        for endpoint, fields, found in (
            ("localise", like, model.find(park, cat)),
            ("proposals", {}, model.discover(park)),
        ):
            reply = session.post(f"{server.url}/predictions/{endpoint}", files=image | fields, timeout=60)
            assert reply.json() == {"image": "image", **found.to_dict()}
