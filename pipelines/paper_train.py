"""Train He et al.'s network in its two stages and, on request, the others of their Table 1."""

import hashlib
import shutil
from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, CURVES, DATASET, write_json
from popout.backbones.precision import choose_device
from popout.data.dataset import Dataset
from popout.training.he.batches import Batches
from popout.training.he.stages import COMPARED, MAIN, train
from popout.training.loop import Curves


def main(settings: Settings, out: Path) -> None:
    """Write the networks and their loss curves to `out`. A killed run resumes from its checkpoints."""
    own, dataset = settings.paper_train, Dataset.load(DATASET)
    records, curves = dataset.training(), Curves()
    checkpoints = (
        CACHE / "checkpoints" / hashlib.sha256(repr((records, own.schedule, settings.seed)).encode()).hexdigest()
    )
    batches = Batches(records, own.schedule, settings.paper.config())
    for name in [MAIN, *(COMPARED if own.comparisons else [])] if batches.classes else []:
        curves |= train(name, batches, settings.seed, choose_device("auto"), checkpoints, out)
    write_json(out / CURVES, curves)
    shutil.rmtree(checkpoints, ignore_errors=True)
