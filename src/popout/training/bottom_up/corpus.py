"""The corpus's files, from studies of its images."""

from functools import lru_cache
from pathlib import Path

import torch

from popout.inference.bottom_up.background_model import BackgroundModel, Frame
from popout.modeling.projection import Projection
from popout.store.corpus import Corpus
from popout.training.bottom_up.corpus_features import CorpusFeatures, Sample

SPACE_IMAGES = 500


def fit_space(space: Projection, sample: Sample) -> None:
    space.fit(torch.cat([study.patches.flatten(0, 1)[::5] for study in sample[:SPACE_IMAGES]]))


def write_corpus(studies: CorpusFeatures, sample: Sample, space: Projection, prototypes: int, out: Path) -> None:
    @lru_cache(256)
    def frame(number: int) -> Frame:
        study = sample[number]
        return Frame(space.project(space.unit(study.patches)), study.colours)

    Corpus.build(studies.summaries(space, prototypes), len(studies.images)).save(out)
    BackgroundModel.find(torch.stack([study.embedding for study in sample]), frame).save(out)
