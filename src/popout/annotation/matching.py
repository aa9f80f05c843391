"""Finding an image again after it was renamed or moved, or its metadata was edited."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from PIL import Image

from popout.annotation.image_files import ImageFile
from popout.annotation.thumbnails import Thumbnails, appearance_of, make_thumbnail
from popout.errors import InputError
from popout.io.images import read_image
from popout.io.labels.entry import Box

# The steps that turn an image as it is now into what it was, for each of the eight EXIF orientations.
STEPS = (Image.Transpose.TRANSPOSE, Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM)


@dataclass(frozen=True)
class Match:
    """An image of the folder that has the pixels of an earlier one, perhaps in another orientation."""

    image: ImageFile
    steps: tuple[bool, ...] = (False, False, False)  # Which of STEPS lead back to the earlier image.
    size: tuple[int, int] = (0, 0)  # The present width and height. Only a turned image needs it.

    def move(self, xyxy: Box) -> Box:
        """Return where a box in pixels of the earlier image lies on this one."""
        (x0, y0, x1, y1), (transposed, flip_x, flip_y) = xyxy, self.steps
        width, height = self.size[::-1] if transposed else self.size
        x0, x1 = (max(width - x1, 0), width - x0) if flip_x else (x0, x1)
        y0, y1 = (max(height - y1, 0), height - y0) if flip_y else (y0, y1)
        return (y0, x0, y1, x1) if transposed else (x0, y0, x1, y1)


class ImageMatcher:
    """Looks up the folder's images by what an earlier run knew of them. It decodes images only after an edit."""

    def __init__(self, images: list[ImageFile], thumbnails: Thumbnails, draft: bool) -> None:
        """`draft` says whether the model's thumbnails are made from large JPEGs decoded at a reduced size."""
        self.by_name = {image.name: image for image in images}
        self.by_key = {image.key: image for image in reversed(images)}
        self.thumbnails, self._draft = thumbnails, draft
        self._turned: dict[str, dict[str, Match]] = {}

    def find(self, name: str, key: str, appearance: str | None = None) -> list[Match]:
        """Return the images that an earlier image with this `name`, `key` and `appearance` has become.

        There are two if the image had an exact copy in the folder, and its own metadata was then edited.
        """
        named = self.by_name.get(name)
        if named and named.key == key:
            return [Match(named)]
        matches = [Match(self.by_key[key])] if key in self.by_key else []
        if not (appearance := appearance or self.thumbnails.appearance(key)):
            return matches
        if named and named.key not in self._turned:
            self._turned[named.key] = dict(reversed(list(self._orientations(named))))
        if named and appearance in self._turned[named.key]:
            return [*matches, self._turned[named.key][appearance]]
        return matches or ([Match(self._by_appearance[appearance])] if appearance in self._by_appearance else [])

    @cached_property
    def _by_appearance(self) -> dict[str | None, ImageFile]:
        return {
            self.thumbnails.appearance(key) or next(self._orientations(image), [None])[0]: image
            for key, image in self.by_key.items()
        }

    def _orientations(self, image: ImageFile) -> Iterator[tuple[str, Match]]:
        """Yield the image's appearance in each orientation, its present one first."""
        with suppress(InputError):  # The job reports an unreadable image when it comes to it.
            raster = read_image(image.path, draft=self._draft)
            for steps in product((False, True), repeat=len(STEPS)):
                pixels = raster.preview
                for step, taken in zip(STEPS, steps, strict=True):
                    pixels = pixels.transpose(step) if taken else pixels
                yield appearance_of(make_thumbnail(pixels)), Match(image, steps, raster.size)
