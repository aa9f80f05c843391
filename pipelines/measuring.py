"""What the stages that measure a model share, so that their metrics compare."""

import json

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA
from popout.data.dataset import Dataset
from popout.evaluation.evaluator import evaluate
from popout.evaluation.metrics import Metrics
from popout.evaluation.protocol import Protocol
from popout.evaluation.seen_classes import bundled_classes
from popout.model import Model
from popout.training.loop import Curves

BASELINE = DATA / "baseline.json"


def protocol(dataset: Dataset, split: str, settings: Settings) -> Protocol:
    """Draw the images and exemplars of a split."""
    own = settings.evaluate
    return Protocol.draw(dataset, split, own.exemplars, own.sets, own.max_images)


def pretrained_classes(settings: Settings, from_bundled: bool) -> list[str]:
    """Return the classes that a model knows apart from the data set's, given whether it has the bundled weights."""
    return settings.evaluate.synonyms + (bundled_classes() if from_bundled else [])


def measure(model: Model, dataset: Dataset, settings: Settings, pretrained: list[str]) -> dict[str, Metrics]:
    """Return the metrics on each held-out split that has labels. `pretrained` is as for `evaluate`."""
    protocols = {split: protocol(dataset, split, settings) for split in ("val", "test")}
    return {split: evaluate(model, drawn, pretrained) for split, drawn in protocols.items() if drawn.images}


def loss_curves(settings: Settings) -> Curves:
    """Return the loss curves of the method's training stages."""
    curves, paper = Curves(), settings.method == "paper"
    for folder in ("networks",) if paper else ("discovery", "association", "background", "regions"):
        curves |= json.loads((DATA / folder / CURVES).read_bytes())
    return curves
