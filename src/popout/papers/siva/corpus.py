"""Siva et al.'s corpus. Patches' features would take 100 times an image's bytes, so it keeps small JPEGs instead."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from popout.config import PaperConfig
from popout.papers.siva.descriptors import signature
from popout.store.image_index import ImageIndex

IMAGES_FILE, ENDS_FILE = "corpus.jpegs", "corpus.npy"
LEAST_SIDE = 80  # Pixels. The coarsest scale then still holds a whole patch.


def working_copy(image: Image.Image, config: PaperConfig) -> Image.Image:
    """Return the small copy of an image on which saliency is computed."""
    width, height = (max(LEAST_SIDE, round(config.working_side * length / max(image.size))) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2.0)


def write_pixel_corpus(images: Iterable[Image.Image], folder: Path, config: PaperConfig) -> int:
    """Write a corpus of `images` into a model's folder, and return their number."""
    ends = [0]
    with (folder / IMAGES_FILE).open("wb") as file:

        def signatures() -> Iterator[np.ndarray]:
            for small in (working_copy(image, config) for image in images):
                ends.append(ends[-1] + file.write(_jpeg(small)))
                yield signature(small)

        ImageIndex.build(signatures(), by_cosine=False).save(folder)
    np.save(folder / ENDS_FILE, np.array(ends, np.int64))
    return len(ends) - 1


def _jpeg(image: Image.Image) -> bytes:
    Image.fromarray(np.asarray(image)).save(packed := io.BytesIO(), "JPEG", quality=90)  # without its comments
    return packed.getvalue()


@dataclass(frozen=True)
class PixelCorpus:
    """The working copies of unlabelled images, and an index of their signatures."""

    index: ImageIndex
    jpegs: np.ndarray  # The images' bytes, end to end, read from disk as needed.
    ends: np.ndarray  # (1 + images,), the offsets between them.

    @classmethod
    def load(cls, folder: Path) -> PixelCorpus | None:
        """Read the corpus from a model's folder, or return None if it has none."""
        if not (folder / IMAGES_FILE).exists():
            return None
        return cls(ImageIndex.load(folder), np.memmap(folder / IMAGES_FILE, mode="r"), np.load(folder / ENDS_FILE))

    def similar(self, small: Image.Image, config: PaperConfig) -> list[Image.Image]:
        """Return the corpus's images that are most like the working copy `small`, leaving out its own copies."""
        found = self.index.similar(
            signature(small), config.similar_images, config.same_image_distance, config.max_copies
        )
        spans = (self.ends[number : number + 2] for number in found)
        return [Image.open(io.BytesIO(self.jpegs[start:end].tobytes()), formats=["JPEG"]) for start, end in spans]
