"""Record the model in MLflow, register it, and fetch the champion.

This is the only stage that talks to MLflow. It reads the others' outputs, so a run is complete also when DVC skipped
them, and a lost database is rebuilt without training.
"""

import json
import shutil

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA, DATASET, METRICS, output, run, write_json
from popout.loop import Curves
from popout.model import load
from popout.registry import fetch
from popout.training.dataset import Dataset
from popout.training.evaluation import evaluate
from popout.training.protocol import Protocol
from popout.training.tracking import Tracker, Trial, flatten


def main(settings: Settings) -> None:
    own, dataset = settings.evaluate, Dataset.load(DATASET)
    protocol = Protocol.draw(dataset, "val", own.exemplars, own.sets, own.max_images)
    curves: Curves = {}
    for folder in ("networks",) if settings.method == "paper" else ("discovery", "association", "background"):
        curves |= json.loads((DATA / folder / CURVES).read_bytes())
    trial = Trial(
        name=f"popout-{dataset.name}-{settings.method}",
        model=DATA / "model",
        parameters=flatten(settings.model_dump(mode="json", by_alias=True)),
        data_sha256=dataset.fingerprint(),
        protocol_sha256=protocol.fingerprint(),
        figures=json.loads((METRICS / "model.json").read_bytes()),
        curves=curves,
        report=DATA / "report",
    )
    outcome = Tracker().register(trial, measure=lambda uri: evaluate(load(uri), protocol))
    print(f"{trial.name} version {outcome.version} is @{outcome.alias}: {outcome.reason}")
    with output("champion") as out:
        shutil.copytree(fetch(f"models:/{trial.name}@champion"), out, dirs_exist_ok=True)
    write_json(METRICS / "registration.json", {"name": trial.name, "data_sha256": trial.data_sha256, **vars(outcome)})


if __name__ == "__main__":
    run(main)
