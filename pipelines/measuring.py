"""What the stages that measure a model share, so that their figures compare."""

import json

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA
from popout.data.dataset import Dataset
from popout.evaluation.evaluator import evaluate
from popout.evaluation.protocol import Protocol
from popout.model import Model
from popout.training.loop import Curves

BASELINE = DATA / "baseline.json"


def protocol(dataset: Dataset, split: str, settings: Settings) -> Protocol:
    own = settings.evaluate
    return Protocol.draw(dataset, split, own.exemplars, own.sets, own.max_images)


def measure(model: Model, dataset: Dataset, settings: Settings) -> dict[str, dict[str, float]]:
    """The figures on each held-out split that has labels."""
    protocols = {split: protocol(dataset, split, settings) for split in ("val", "test")}
    return {split: evaluate(model, asked) for split, asked in protocols.items() if asked.images}


def loss_curves(settings: Settings) -> Curves:
    curves = Curves()
    for folder in ("networks",) if settings.method == "paper" else ("discovery", "association", "background"):
        curves |= json.loads((DATA / folder / CURVES).read_bytes())
    return curves
