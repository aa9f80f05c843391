"""Record the model in MLflow, register it, and fetch the champion.

This is the only stage that talks to MLflow. It reads the others' outputs, so a run is complete also when DVC skipped
them, and a lost database is rebuilt without training.
"""

import json
import os
import shutil
import subprocess

from sqlalchemy import URL

from pipelines.measuring import EVALUATION_FILE, loss_curves, measure, protocol
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, METRICS, output, run, write_json
from popout.backbones.precision import choose_device, choose_precision
from popout.data.dataset import Dataset
from popout.evaluation.summary import MIN_IMAGES
from popout.io.files import code_sha256
from popout.io.registry import DATABASE, fetch
from popout.model import load
from popout.tracking.run import Run, flatten
from popout.tracking.tracker import Tracker

CODE = ("src", "pipelines", "dvc.yaml")


def _commit() -> str:
    """Return the checkout's commit, with "-dirty" if its code has changed since. Parameters are recorded apart."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()

    commit = git("rev-parse", "--verify", "HEAD") if shutil.which("git") else ""
    return commit + "-dirty" * bool(git("status", "--porcelain", "--", *CODE)) if commit else "none"


def _warning(images: int) -> str:
    """Return a warning if this many validation images are too few to choose a champion by, and else nothing."""
    file = DATA / "report" / EVALUATION_FILE  # Only a model that can `detect` has one.
    enough = json.loads(file.read_bytes())["enough_images"] if file.exists() else not 0 < images < MIN_IMAGES
    return "" if enough else f"too few validation images ({images}) to tell which model is better; label more"


def main(settings: Settings) -> None:
    """Register data/model, and write the champion to data/champion and the outcome to metrics/registration.json."""
    # A queued experiment runs in a temporary copy, which DVC deletes. DVC_ROOT is the real checkout.
    if (root := os.environ.get("DVC_ROOT")) and not os.environ.get("MLFLOW_TRACKING_URI"):
        os.environ["MLFLOW_TRACKING_URI"] = str(URL.create("sqlite", database=f"{root}/{DATABASE}"))
    dataset = Dataset.load(DATASET)
    validation = protocol(dataset, "val", settings)
    record = Run(
        name=f"popout-{dataset.name}-{settings.method}",
        parameters=flatten(settings.model_dump(mode="json", by_alias=True)),
        origin={
            "data_sha256": dataset.fingerprint(),
            "protocol_sha256": validation.fingerprint(),
            "git_commit": _commit(),
            "code_sha256": code_sha256(),
            "precision": str(choose_precision(choose_device("auto"))),
        },
        counts=json.loads((METRICS / "data.json").read_bytes()),
        metrics=json.loads((METRICS / "model.json").read_bytes()),
        curves=loss_curves(),
    )
    outcome = Tracker().register(
        record,
        DATA / "model",
        DATA / "report",
        lambda uri: measure(load(uri), validation, []).metrics,
        _warning(len(validation.images)),
    )
    print(f"{record.name} version {outcome.version} is @{outcome.alias}: {outcome.reason}")
    with output("champion") as out:
        shutil.copytree(fetch(f"models:/{record.name}@champion"), out, dirs_exist_ok=True)
    data = {"data_sha256": record.origin["data_sha256"]}
    write_json(METRICS / "registration.json", {"name": record.name, **data, **vars(outcome)})


if __name__ == "__main__":
    run(main)
