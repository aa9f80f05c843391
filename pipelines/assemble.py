"""Put the trained parts together as a model folder."""

from pipelines.parts import Parts, exemplar_parts, seal
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET, WEIGHTS, output, run
from pipelines.start import start_config
from popout.config import ModelConfig
from popout.data.dataset import Dataset
from popout.evaluation.leakage import record_training_images
from popout.io.manifest import BOTTOM_UP_FILE, TOP_DOWN_FILE, Manifest

TRAINED = DATA / "trained/model"


def main(settings: Settings) -> None:
    """Copy the stages' weights, classes and corpus to data/model, and write its configuration and manifest."""
    parts, config = _paper(settings) if settings.method == "paper" else _fast(settings)
    with output("model") as out:
        # `train` has recorded its images, and the bundled heads have seen none of them.
        if TOP_DOWN_FILE in parts and not TRAINED.exists() and settings.trains_heads:
            record_training_images([record.path for record in Dataset.load(DATASET).training()], out)
        seal(parts, out, settings.method, config)


def _fast(settings: Settings) -> tuple[Parts, ModelConfig]:
    discovery = {file.name: file for file in (DATA / "index/corpus").iterdir()}
    discovery[BOTTOM_UP_FILE] = DATA / "discovery" / WEIGHTS
    if not TRAINED.exists():
        return exemplar_parts(settings) | discovery, start_config()
    trained = Manifest.read(TRAINED)
    return {name: TRAINED / name for name in trained.files} | discovery, trained.config(TRAINED)


def _paper(settings: Settings) -> tuple[Parts, ModelConfig]:
    parts = {file.name: file for file in (DATA / "paper_corpus").iterdir()}
    if (network := DATA / "networks/unified_4.safetensors").exists():  # Without labels there is no top-down half.
        parts[TOP_DOWN_FILE] = network
    return parts, ModelConfig(paper=settings.paper.config())


if __name__ == "__main__":
    run(main)
