"""Building a model's corpus and background model from the features of unlabelled images."""

from functools import lru_cache
from pathlib import Path

import torch

from popout.config import ModelConfig
from popout.inference.bottom_up.background_model import BackgroundModel, Frame
from popout.modeling.projection import PatchSpace
from popout.store.corpus import Corpus
from popout.training.bottom_up.corpus_features import CorpusFeatures

SPACE_IMAGES = 500  # Images that the patch space is fitted to.


def fit_space(space: PatchSpace, features: CorpusFeatures, sample: list[str]) -> None:
    """Fit the patch space to the first images of the `sample`."""
    space.fit(torch.cat([features.sampled[key].patches.flatten(0, 1)[::5] for key in sample[:SPACE_IMAGES]]))


def write_corpus(
    features: CorpusFeatures, sample: list[str], space: PatchSpace, prototypes: int, config: ModelConfig, out: Path
) -> int:
    """Write the corpus of all images, and the background model of the `sample`. Return its number of scenes."""

    @lru_cache(256)
    def frame(number: int) -> Frame:
        cached = features.sampled[sample[number]]
        return Frame(space.project(space.unit(cached.patches)), cached.colours)

    Corpus.build(features.entries(space, prototypes), len(features.images)).save(out)
    background = BackgroundModel.fit(torch.stack([features.sampled[key].embedding for key in sample]), frame, config)
    background.save(out)
    return len(background)
