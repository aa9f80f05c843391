"""The data set that every label writer takes, and the placing of its images."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from popout.io.exports.classes import ClassNumbers
from popout.io.exports.images import SUFFIXES, convert, format_for, plain_format, trainer_suffix
from popout.io.labels.entry import Box
from popout.io.terminal import printable

LONGEST_STEM = 200  # In bytes.

Outline = list[list[float]]  # A polygon for each part of a mask, in pixels, as x0, y0, x1, y1 and so on.


@dataclass(frozen=True)
class Label:
    """One object: its class, its box in pixels of the upright image, and a score from 0 to 1."""

    name: str
    xyxy: Box
    score: float
    outline: Outline | None = None
    confirmed: bool = False  # The user drew or confirmed it.
    id: str = ""  # Its identity in the editor.

    def polygons(self, masks: bool) -> Outline:
        """Return the outline if `masks` are wanted and there is one, and otherwise the box as a polygon."""
        x0, y0, x1, y1 = (round(value, 2) for value in self.xyxy)
        return (self.outline if masks else None) or [[x0, y0, x1, y0, x1, y1, x0, y1]]


@dataclass(frozen=True)
class SourceFrame:
    """An image's place in a video. The fields' names are those of a COCO export."""

    video: str  # The video's path below the user's folder.
    frame: int  # From 0.
    time: float  # In seconds.


@dataclass(frozen=True)
class LabelledImage:
    """One of the user's images, with its labels."""

    path: Path  # Absolute.
    name: str  # Its path below the user's folder.
    key: str  # The hash of its bytes.
    size: tuple[int, int]  # The upright width and height.
    labels: list[Label]
    split: str = "train"
    appearance: str = ""  # A hash that changes if popout comes to read the same bytes as other pixels.
    frame: SourceFrame | None = None  # Where the image came from, if it is a frame of a video.


@dataclass(frozen=True)
class Export:
    """A data set to write. Writers put files in `folder`, and the caller then moves them to `home`."""

    folder: Path
    home: Path
    images: Callable[[], Iterator[LabelledImage]]  # Each call reads them again, so none is kept in memory.
    class_numbers: ClassNumbers
    masks: bool = False
    links: bool = False  # Link to the user's files in place of copying them, where they need no conversion.
    # What each image file was made from, by its path: for those already in `home`, and for those of this export.
    earlier_sources: Mapping[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)

    def with_stems(self) -> Iterator[tuple[LabelledImage, str]]:
        """Yield each image with a distinct file stem, for the formats that keep all images in one folder."""
        stems = file_stems(image.name.rpartition(".")[0] for image in self.images())
        return zip(self.images(), stems, strict=True)

    def add_image(self, image: LabelledImage, stem: str, suffix: str | None = None) -> str:
        """Put the image at the path `stem` + `suffix`, unless an earlier export did, and return the suffix.

        By default the suffix is one that trainers read.
        """
        # A link is relative, so that the user's folder and this one can move together, except across Windows' drives.
        link = str(image.path) if self.links else ""
        if link and image.path.absolute().anchor == self.home.absolute().anchor:
            link = os.path.relpath(link, (self.home / stem).parent)
        source = f"{image.key} {image.appearance} {link}"
        for known in [suffix] if suffix else [usual for usual, *_ in SUFFIXES.values()]:
            if self.earlier_sources.get(stem + known) == source and (self.home / (stem + known)).exists():
                self.sources[stem + known] = source
                return known
        plain = plain_format(image.path)
        suffix = suffix or trainer_suffix(image.path, plain)
        target = self.folder / (stem + suffix)
        target.parent.mkdir(parents=True, exist_ok=True)
        if plain != format_for(target):
            convert(image.path, target)
        elif link:
            target.symlink_to(link)
        else:
            shutil.copyfile(image.path, target)
        self.sources[stem + suffix] = source
        return suffix


def file_stems(names: Iterable[str]) -> Iterator[str]:
    """Yield a distinct file stem for each name, as close to it as every file system allows."""
    taken: dict[str, int] = {}
    for name in names:
        plain = re.sub(r'[\\/:*?"<>|]|^[. ]|[. ]$', "_", printable(name)).encode()[-LONGEST_STEM:]
        stem = first = plain.decode(errors="ignore")
        while stem.casefold() in taken:
            taken[first.casefold()] += 1
            stem = f"{first}_{taken[first.casefold()]}"
        taken[stem.casefold()] = 1
        yield stem
