"""What every label writer takes, and what they share."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from popout.io.labels.entry import Box
from popout.io.terminal import printable

VAL_SHARE = 0.2
LONGEST_STEM = 200  # bytes

Outline = list[float]  # a polygon, x and y by turns


@dataclass(frozen=True)
class Label:
    name: str
    xyxy: Box
    score: float
    outline: Outline | None = None
    confirmed: bool = False  # by a person


@dataclass(frozen=True)
class LabelledImage:
    path: Path  # absolute
    name: str  # its path below the user's folder
    key: str  # of its bytes
    size: tuple[int, int]  # upright
    labels: list[Label]

    def above(self, threshold: float) -> "LabelledImage":
        return replace(self, labels=[label for label in self.labels if label.score >= threshold])


@dataclass(frozen=True)
class Export:
    folder: Path  # to write in
    home: Path  # where its contents will lie, which links must allow for
    images: Callable[[], Iterator[LabelledImage]]  # read afresh, so that none is kept in memory
    names: list[str]
    masks: bool

    def placed(self) -> Iterator[tuple[LabelledImage, str, str]]:
        """Each image with a stem of its own and a split. Content picks the split, so adding images moves none.

        Only if a split would be empty does one image change sides.
        """
        keys = sorted({image.key for image in self.images()})
        last = f"{round(VAL_SHARE * 16**8):08x}"
        last = min(max(last, keys[0]), keys[-2]) if len(keys) > 1 else ""
        stems = file_stems(image.name.rpartition(".")[0] for image in self.images())
        for image, stem in zip(self.images(), stems, strict=True):
            yield image, stem, "val" if image.key <= last else "train"

    def link(self, image: LabelledImage, place: str) -> None:
        """Relative, so that the user's folder and this one can move together."""
        (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / place).symlink_to(os.path.relpath(image.path, (self.home / place).parent))


def file_stems(names: Iterable[str]) -> Iterator[str]:
    """A different file name for each, as near to it as every file system allows."""
    taken: dict[str, int] = {}
    for name in names:
        plain = re.sub(r'[\\/:*?"<>|]|^[. ]|[. ]$', "_", printable(name)).encode()[-LONGEST_STEM:]
        stem = first = plain.decode(errors="ignore")
        while stem.casefold() in taken:
            taken[first.casefold()] += 1
            stem = f"{first}_{taken[first.casefold()]}"
        taken[stem.casefold()] = 1
        yield stem
