"""What the stages that measure a model share, so that their metrics compare."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA
from popout.data.dataset import Dataset
from popout.evaluation.detection import Predictions, predict, summarise
from popout.evaluation.evaluator import evaluate
from popout.evaluation.leakage import training_images
from popout.evaluation.metrics import Metrics
from popout.evaluation.protocol import Protocol
from popout.evaluation.scores import METRICS
from popout.evaluation.seen_classes import bundled_classes
from popout.evaluation.selection import TRAINED, select
from popout.evaluation.summary import Evaluation
from popout.io.limits import MAX_CLASSES
from popout.io.manifest import version_name
from popout.io.terminal import print_error
from popout.model import Model
from popout.training.loop import Curves

BASELINE = DATA / "baseline.json"
TRAINING_FOLDERS = ("discovery", "association", "background", "regions", "trained", "networks")
EVALUATION_FILE = "evaluation.json"  # In the report: what `popout evaluate --json` prints for the validation split.


@dataclass(frozen=True)
class Measurement:
    """A model's metrics on one split. If it can `detect` there, it also has what `popout evaluate` would give."""

    metrics: Metrics
    detection: tuple[Evaluation, Predictions] | None


def protocol(dataset: Dataset, split: str, settings: Settings) -> Protocol:
    """Draw the images and exemplars of a split."""
    own = settings.evaluate
    return Protocol.draw(dataset, split, own.exemplars, own.sets, own.max_images)


def pretrained_classes(settings: Settings, from_bundled: bool) -> list[str]:
    """Return the classes that a model knows apart from the data set's, given whether it has the bundled weights."""
    return settings.evaluate.synonyms + (bundled_classes() if from_bundled else [])


def measure_splits(model: Model, dataset: Dataset, settings: Settings, pretrained: list[str]) -> dict[str, Measurement]:
    """Measure the model on each held-out split that has labels. `pretrained` is as for `evaluate`."""
    protocols = {split: protocol(dataset, split, settings) for split in ("val", "test")}
    return {split: measure(model, drawn, pretrained) for split, drawn in protocols.items() if drawn.images}


def measure(model: Model, drawn: Protocol, pretrained: list[str]) -> Measurement:
    """Run the papers' protocols, and add the metrics of `popout evaluate` as `detect_...`."""
    metrics = evaluate(model, drawn, pretrained)
    if not (predictions := _detect(model, drawn)):
        return Measurement(metrics, None)
    evaluation = summarise(predictions, version_name(model.folder, model.manifest), 0.5)
    values = {f"detect_{name}": round(getattr(evaluation, name), 1) for name in METRICS}
    return Measurement({k: v for k, v in values.items() if not math.isnan(v)} | metrics, (evaluation, predictions))


def _detect(model: Model, drawn: Protocol) -> Predictions | None:
    """Detect the data set's classes, as the model's own or else by one set of boxed exemplars each."""
    sets = {one.label: one for one in drawn.sets if one.label not in drawn.held_out}
    if model.manifest.method == "paper" or not model.manifest.top_down or len(sets) > MAX_CLASSES:
        return None
    entries = [record.entry() for record in drawn.images]
    selection = select(entries, {TRAINED: training_images(model.folder)}, None, print_error)
    if not any(i.label in sets and not i.difficult for entry in selection.entries for i in entry.instances or []):
        return None
    concepts = {} if model.classes else {label: one.boxed() for label, one in sets.items()}
    predictions = predict(model, concepts, selection, Path())
    # An earlier champion may lack a class that was labelled since. It then finds none of it.
    return replace(predictions, names=list(dict.fromkeys([*predictions.names, *sets])))


def loss_curves() -> Curves:
    """Return the loss curves of the training stages that ran."""
    files = (DATA / folder / CURVES for folder in TRAINING_FOLDERS)
    return {name: curve for file in files if file.exists() for name, curve in json.loads(file.read_bytes()).items()}
