"""Build the corpus index."""

import torch

from pipelines.settings import Settings
from pipelines.stage import DATA, output, run
from popout.bottom_up.corpus import Corpus
from popout.training.feature_store import SceneStore

SAMPLE = 500  # images that give the statistics


def main(settings: Settings) -> None:
    scenes = SceneStore(DATA / "features", torch.device("cpu"))
    keys = scenes.keys()  # hashes in order, so the first few are a fair sample
    sample, views = [scenes[key] for key in keys[:SAMPLE]], (scenes[key] for key in keys)
    with output("index") as out:
        Corpus.build(sample, views, settings.index.prototypes, settings.index.dimensions).save(out)


if __name__ == "__main__":
    run(main)
