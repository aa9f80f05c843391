"""Put the trained halves together as a model folder."""

import shutil

from pipelines.encoding import start_config
from pipelines.settings import Settings
from pipelines.stage import DATA, WEIGHTS, output, run
from popout.config import DINOV2, ModelConfig
from popout.io.manifest import BOTTOM_UP_FILE, BUNDLED, REGIONS_FILE, TOP_DOWN_FILE, Manifest


def main(settings: Settings) -> None:
    """Copy the stages' weights and corpus to data/model, and write its configuration and manifest."""
    paper = settings.method == "paper"
    parts = {file.name: file for file in (DATA / ("paper_corpus" if paper else "index/corpus")).iterdir()}
    parts[TOP_DOWN_FILE] = DATA / "networks/unified_4.safetensors" if paper else DATA / "background" / WEIGHTS
    parts[BOTTOM_UP_FILE] = DATA / "discovery" / WEIGHTS
    if not paper:
        trained = DATA / "regions" / WEIGHTS
        parts[REGIONS_FILE] = trained if trained.exists() else BUNDLED / REGIONS_FILE
    with output("model") as out:
        for name, file in parts.items():
            if file.exists():  # without labels there is no top-down half
                shutil.copyfile(file, out / name)
        config = ModelConfig(paper=settings.paper.config()) if paper else start_config()
        Manifest.seal(out, settings.method, None if paper else DINOV2, config)


if __name__ == "__main__":
    run(main)
