"""Finding the files that the stages have made, and making a model of them."""

import shutil
from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, WEIGHTS
from pipelines.start import START
from popout.config import DINOV2, ModelConfig
from popout.data.dataset import Dataset
from popout.io.manifest import BUNDLED, REGIONS_FILE, TOP_DOWN_FILE, Manifest

Parts = dict[str, Path]  # Files, by their names in a model's folder.


def detector_weights(settings: Settings) -> Path | None:
    """Return the file of the heads of `identify` and `find`, trained or bundled. Without labels there is none."""
    file = DATA / "background" / WEIGHTS if settings.trains_heads else START / TOP_DOWN_FILE
    return file if file.exists() and any(record.instances for record in Dataset.load(DATASET).training()) else None


def exemplar_parts(settings: Settings) -> Parts:
    """Return the files with which a model of the `fast` method searches by exemplars."""
    regions, detector = DATA / "regions" / WEIGHTS, detector_weights(settings)
    parts = {REGIONS_FILE: regions if regions.exists() else BUNDLED / REGIONS_FILE}
    return parts | ({TOP_DOWN_FILE: detector} if detector else {})


def seal(parts: Parts, out: Path, method: str, config: ModelConfig) -> None:
    """Copy the parts into the folder `out`, and write its configuration and manifest."""
    for name, file in parts.items():
        shutil.copyfile(file, out / name)
    Manifest.seal(out, method, None if method == "paper" else DINOV2, config)
