"""Siva et al.'s corpus. Patches' features would take 100 times an image's bytes, so it keeps small JPEGs instead."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from popout.config import PaperConfig
from popout.errors import InputError
from popout.papers.siva.descriptors import signature
from popout.store.image_index import ImageIndex, import_faiss

IMAGES_FILE, ENDS_FILE = "corpus.jpegs", "corpus.npy"
LEAST_SIDE = 80  # so that the coarsest scale still holds a whole patch


def working_copy(image: Image.Image, config: PaperConfig) -> Image.Image:
    width, height = (max(LEAST_SIDE, round(config.working_side * length / max(image.size))) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2.0)


def write_pixel_corpus(images: Iterable[Image.Image], folder: Path, config: PaperConfig) -> int:
    """Returns their number."""
    faiss = import_faiss()
    index, ends = None, [0]
    with (folder / IMAGES_FILE).open("wb") as file:
        for small in (working_copy(image, config) for image in images):
            vector = signature(small)
            index = index or faiss.IndexScalarQuantizer(len(vector), faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_L2)
            index.add(vector[None])
            file.write(_jpeg(small))
            ends.append(file.tell())
    if index is None:
        raise InputError("none of the images can be read")
    ImageIndex(faiss.serialize_index(index)).save(folder)
    np.save(folder / ENDS_FILE, np.array(ends, np.int64))
    return index.ntotal


def _jpeg(image: Image.Image) -> bytes:
    Image.fromarray(np.asarray(image)).save(packed := io.BytesIO(), "JPEG", quality=90)  # without its comments
    return packed.getvalue()


@dataclass(frozen=True)
class PixelCorpus:
    index: ImageIndex
    jpegs: np.ndarray  # their bytes, end to end, read from disk as needed
    ends: np.ndarray

    @classmethod
    def load(cls, folder: Path) -> "PixelCorpus | None":
        if not (folder / IMAGES_FILE).exists():
            return None
        return cls(ImageIndex.load(folder), np.memmap(folder / IMAGES_FILE, mode="r"), np.load(folder / ENDS_FILE))

    def similar(self, small: Image.Image, config: PaperConfig) -> list[Image.Image]:
        found = self.index.similar(
            signature(small), config.similar_images, config.same_image_distance, config.max_copies
        )
        spans = (self.ends[number : number + 2] for number in found)
        return [Image.open(io.BytesIO(self.jpegs[start:end].tobytes()), formats=["JPEG"]) for start, end in spans]
