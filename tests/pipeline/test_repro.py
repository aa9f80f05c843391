"""The real pipeline, with DVC and MLflow, on a small sample."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
import yaml
from mlflow import MlflowClient

import popout
from pipelines.workspace import CHECKOUT, environment, prepare
from popout.data.sample import write_sample
from popout.io.manifest import BOTTOM_UP_FILE, BUNDLED, CLASSES_FILE, REGIONS_FILE, TOP_DOWN_FILE, Manifest
from popout.serving.archives import unpack_model
from popout.serving.capacity import Capacity
from popout.serving.launcher import serving
from popout.training.bottom_up.adapt import adapt

NAME = "popout-sample-fast"
SMALL = {
    "sample": {"images": 16},
    "ingest": {"folder": "data/sample"},
    "compose": {"families": 1},
    "train": {"model": "fast", "effort": 0},
    "search_index": {"enabled": False},
    "evaluate": {"sets": 1},
}
EVERY_STAGE = {
    "search_index": {"smallest": 200},
    "train_association": {"epochs": 2},
    "train_background": {"epochs": 1, "box_epochs": 1},
}


def run(workspace, *command):
    done = subprocess.run(command, cwd=workspace, env=environment(workspace, workspace), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def as_checkout(workspace, changes):
    prepare(workspace, changes)
    for name in (
        ".dvc/config",
        ".dvc/.gitignore",
        ".gitignore",
        "data/corpus/.gitignore",
        "data/domains/.gitignore",
        "data/benchmarks/.gitignore",
    ):
        shutil.copy(CHECKOUT / name, workspace / name)


def stages_run(workspace, *arguments):
    return re.findall(r"Running stage '(\w+)'", run(workspace, "dvc", *arguments))


def commit(workspace):
    run(workspace, "git", "add", "--all")
    run(workspace, "git", "commit", "--message", "Test")


def packed(workspace):
    endpoints = unpack_model(workspace / "data/archives", workspace / "out")
    return sorted(endpoints), Manifest.read(workspace / "out")


def aliases(workspace):
    return {alias: int(number) for alias, number in registry(workspace).get_registered_model(NAME).aliases.items()}


def registry(workspace):
    copy = shutil.copy(workspace / "mlflow.db", workspace / f"mlflow.db-{time.time_ns()}")  # MLflow keeps files open
    return MlflowClient(f"sqlite:///{copy}")


def metrics(workspace, name):
    return json.loads((workspace / f"metrics/{name}.json").read_text())


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Built by `mlflow run`. The tests below go on from one another's state."""
    folder = tmp_path_factory.mktemp("pipeline")
    as_checkout(folder, SMALL | EVERY_STAGE)
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy2(CHECKOUT / name, folder)
    (folder / ".venv").mkdir()
    (folder / ".venv/installed").touch()
    (folder / ".venv/bin").mkdir()
    (folder / ".venv/bin/dvc").symlink_to(shutil.which("dvc", path=environment(folder)["PATH"]))
    write_sample(folder / "data/benchmarks/again", 3)
    for arguments in (["init"], ["config", "user.name", "Test"], ["config", "user.email", "test@example.com"]):
        run(folder, "git", *arguments)
    commit(folder)
    run(folder, "mlflow", "run", ".", "--env-manager", "local")
    return folder


def test_one_run_holds_parameters_curves_metrics_and_pictures(workspace):
    client = registry(workspace)
    recorded = client.get_run(client.get_model_version_by_alias(NAME, "champion").run_id)
    measured = metrics(workspace, "model")["val"]
    assert min(measured[name] for name in ("identify_map", "location_map", "box_ap50", "eer", "detect_ap50")) > 70
    assert {name: recorded.data.metrics[f"val/{name}"] for name in measured} == measured
    assert recorded.data.params["train_association.epochs"] == "2.0" and "mlflow.parentRunId" in recorded.data.tags
    assert len(client.get_metric_history(recorded.info.run_id, "loss/background/presence")) > 3
    assert {"find_0.png", "report.html"} <= {file.path for file in client.list_artifacts(recorded.info.run_id)}
    assert "too few validation images (4)" in recorded.data.tags["decision"]
    assert recorded.data.metrics["bundled_val/box_ap50"] == metrics(workspace, "model")["bundled_val"]["box_ap50"] > 50
    assert recorded.data.tags["git_commit"] == run(workspace, "git", "rev-parse", "HEAD").strip()
    assert not list((workspace / "mlruns").rglob("*.pkl"))


def test_the_model_knows_its_classes_and_popout_evaluate_agrees(workspace):
    evaluation = popout.evaluate(workspace / "data/sample", workspace / "data/model")
    assert list(evaluation.classes) == ["cat", "coin", "cup", "face"]
    assert evaluation.ap == pytest.approx(metrics(workspace, "model")["val"]["detect_ap"], abs=0.1)


def test_what_was_built_is_what_is_registered_and_packed(workspace):
    built = Manifest.read(workspace / "data/model")
    assert built.files[REGIONS_FILE] == Manifest.read(BUNDLED).files[REGIONS_FILE]
    assert packed(workspace) == (["detect", "identify", "localise", "proposals", "saliency"], built)
    script = f"""
import json, mlflow, popout
model, image = popout.load("models:/{NAME}@champion"), open("data/sample/JPEGImages/0000.jpg", "rb").read()
assert mlflow.pyfunc.load_model("models:/{NAME}/1").predict([image]) == [json.dumps(model.discover(image).to_dict())]
print(model.manifest.fingerprint)
"""
    assert run(workspace, sys.executable, "-c", script).strip() == built.fingerprint


def test_benchmarks_get_the_papers_tables(workspace):
    measured = metrics(workspace, "model")
    assert measured["again_k4"]["box_ap50"] > 70 and measured["again_stage1"]["identify_map"] > 70
    client = registry(workspace)
    run_id = client.get_model_version_by_alias(NAME, "champion").run_id
    assert client.get_run(run_id).data.metrics["again_k16/eer"] == measured["again_k16"]["eer"]
    assert [file.path for file in client.list_artifacts(run_id, "again")] == [
        "again/reliability.png",
        "again/tables.md",
    ]
    assert "| coin |" in (workspace / "data/report/again/tables.md").read_text()


def test_the_corpus_is_indexed_for_search(workspace):
    assert list(workspace.glob("data/search/*/*.segment"))


def test_a_second_run_does_nothing(workspace):
    assert stages_run(workspace, "repro") == []


def test_outputs_come_back_from_a_remote(workspace, tmp_path):
    built = packed(workspace)
    run(workspace, "dvc", "remote", "add", "--local", "--default", "shelf", tmp_path)
    run(workspace, "dvc", "push")
    for name in (".dvc/cache", "data/model", "data/archives", "data/features"):
        shutil.rmtree(workspace / name)
    run(workspace, "dvc", "pull")
    assert packed(workspace) == built and json.loads(run(workspace, "dvc", "status", "--json")) == {}


def test_a_killed_stage_leaves_nothing_and_then_gives_the_same_weights(workspace):
    with (workspace / "pipelines/train_association.py").open("a") as source:
        source.write("# changed\n")
    options = {"cwd": workspace, "env": environment(workspace, workspace), "start_new_session": True}
    with subprocess.Popen(["dvc", "repro"], **options) as process:
        while not (workspace / "data/.association.partial").exists() and process.poll() is None:
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
    assert not (workspace / "data/association").exists()
    assert stages_run(workspace, "repro") == ["train_association"]  # or its output changed, and more would follow


def test_a_worse_experiment_reruns_only_what_follows_and_stays_challenger(workspace):
    champion = Manifest.read(workspace / "data/champion")
    shutil.rmtree(workspace / "data/benchmarks/again")
    commit(workspace)
    ran = stages_run(workspace, "exp", "run", "--set-param", "train_background.learning_rate=0.1")
    assert ran == ["train_background", "train_regions", "train", "assemble", "evaluate", "register"]
    assert aliases(workspace) == {"champion": 1, "challenger": 2}
    assert Manifest.read(workspace / "data/champion") == champion != Manifest.read(workspace / "data/model")
    changes = json.loads(run(workspace, "dvc", "metrics", "diff", "--json"))["metrics/model.json"]
    assert changes["val.box_ap50"]["diff"] < 0
    run(workspace, "dvc", "plots", "diff")
    page = (workspace / "dvc_plots/index.html").read_text()
    assert all(text in page for text in ("background/presence", "box_ap50", '"HEAD"', '"workspace"'))


def test_a_deleted_database_is_rebuilt_with_its_champion(workspace):
    champion, tags = Manifest.read(workspace / "data/champion"), registry(workspace).get_model_version(NAME, 2).tags
    (workspace / "mlflow.db").unlink()
    shutil.rmtree(workspace / "mlruns")
    assert re.findall(r"Running stage '(\w+)'", run(workspace, "make", "register")) == ["register", "package"]
    assert aliases(workspace) == {"champion": 1, "challenger": 2} and packed(workspace)[1] == champion
    assert registry(workspace).get_model_version(NAME, 2).tags == tags


def test_bare_images_build_the_same_discovery_half(workspace, park):
    labelled = Manifest.read(workspace / "data/model").files
    (workspace / "Bare Images").mkdir()
    for stem in (workspace / "data/sample/ImageSets/Main/train.txt").read_text().split():
        shutil.copy(workspace / f"data/sample/JPEGImages/{stem}.jpg", workspace / f"Bare Images/{stem[::-1]}.jpg")
    as_checkout(workspace, SMALL | {"ingest": {"folder": "Bare Images"}})
    stages_run(workspace, "repro")
    bare = Manifest.read(workspace / "data/model").files
    assert bare.items() < labelled.items() and {BOTTOM_UP_FILE, "corpus.faiss", "corpus.safetensors"} < bare.keys()
    assert metrics(workspace, "registration")["name"] == "popout-bare-images-fast"
    assert packed(workspace)[0] == ["proposals", "saliency"]
    with pytest.raises(popout.ModelError, match="only discover"):
        popout.load(workspace / "data/model").concept([park])


def test_the_index_command_builds_the_same_discovery_half(workspace, tmp_path):
    adapt(list((workspace / "Bare Images").iterdir()), tmp_path / "model", None, "auto", pytest.fail)
    assert Manifest.read(workspace / "data/model").files.items() < Manifest.read(tmp_path / "model").files.items()


def test_by_default_the_classes_are_learnt_on_the_bundled_heads(workspace):
    as_checkout(workspace, SMALL | {"train": {"effort": 0}})
    stages_run(workspace, "repro", "train")
    trained = Manifest.read(workspace / "data/trained/model")
    assert trained.files[TOP_DOWN_FILE] == Manifest.read(BUNDLED).files[TOP_DOWN_FILE] and CLASSES_FILE in trained.files
    assert (workspace / "data/crops/skipped.txt").exists()
    assert trained.config(workspace / "data/trained/model").segmenter.enabled


def test_the_paper_method_is_built_and_compared_under_the_same_names(workspace, park, cat):
    paper = yaml.safe_load((CHECKOUT / "params.yaml").read_text())["paper_train"]["short"]
    changes = {"method": "paper", "paper_train": {"short": paper | {"steps": [60, 10], "layers": 1, "side": 16}}}
    as_checkout(workspace, SMALL | changes)
    stages_run(workspace, "repro")
    client = registry(workspace)
    ours, fast = (
        client.get_run(client.get_model_version_by_alias(name, "champion").run_id).data.metrics
        for name in ("popout-sample-paper", NAME)
    )
    shared = {name for name in fast if name.startswith("val/") and not name.startswith("val/detect_")}
    assert shared <= ours.keys() and "loss/unified_4_windows/same" in ours
    model = popout.load(workspace / "data/champion")
    assert "too few validation images (4)" in metrics(workspace, "registration")["reason"]
    capacity = Capacity.of("cpu", 1, large_workers=0)
    with serving(workspace / "data/archives", workspace / "server", 0, packed=True, capacity=capacity) as server:
        remote, named = popout.Client(server.url, server.key), {"image": "image", "model": server.version}
        assert server.version == f"popout-sample-paper/1+{model.manifest.fingerprint[:12]}"
        assert remote.find(park, cat.like[0].crop.rgb) == named | model.find(park, cat).to_dict()
        assert remote.discover(park) == named | model.discover(park).to_dict()
