"""What the papers leave open, or offer a choice of. params.yaml sets it, and a model keeps it in its folder."""

from dataclasses import dataclass
from typing import Literal

from popout.errors import InputError


@dataclass(frozen=True)
class Constants:
    # Siva et al.
    neighbours: int  # m of Eq 6
    sift_weight: float  # of a patch's SIFT descriptor against its colours
    salient: float  # T of Eq 9
    segment_scale: float  # Felzenszwalb's k
    words: int  # in the SIFT vocabulary
    overlap: float  # the IoU above which one box blocks another, for both papers
    # He et al.
    windows: Literal["sliding", "proposals"]
    proposals: int  # that take the windows' place

    def __post_init__(self) -> None:
        if min(self.neighbours, self.words, self.segment_scale, self.proposals) < 1:
            raise InputError("neighbours, words, segment_scale and proposals must be 1 or more")
        if not (0 <= self.salient < 1 and 0 < self.overlap < 1 and self.sift_weight >= 0):
            raise InputError("salient and overlap must lie between 0 and 1, and sift_weight can't be negative")
