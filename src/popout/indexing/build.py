"""The corpus's files, from studies of its images."""

from functools import lru_cache
from pathlib import Path

import torch

from popout.bottom_up.corpus import Corpus
from popout.bottom_up.fixtures import Fixtures, Frame
from popout.bottom_up.space import Space
from popout.indexing.studies import Sample, Studies

SPACE_IMAGES = 500


def fit_space(space: Space, sample: Sample) -> None:
    space.fit(torch.cat([study.patches.flatten(0, 1)[::5] for study in sample[:SPACE_IMAGES]]))


def write_corpus(studies: Studies, sample: Sample, space: Space, prototypes: int, out: Path) -> None:
    @lru_cache(256)
    def frame(number: int) -> Frame:
        study = sample[number]
        return Frame(space.project(space.unit(study.patches)), study.colours)

    Corpus.build(studies.summaries(space, prototypes), len(studies.images)).save(out)
    Fixtures.find(torch.stack([study.embedding for study in sample]), frame).save(out)
