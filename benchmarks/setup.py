"""What the speed benchmarks share: a model, photographs, and concepts of objects in other photographs."""

from functools import cache, cached_property
from pathlib import Path

import torch

import popout
from popout.io.folders import list_images
from popout.io.images import ImageLike, read_image
from popout.io.labels.entry import whole_pixels
from popout.structures.saving import write_atomically

CONCEPTS, EXEMPLARS = 20, 4


class Setup:
    """The bundled model, `count` photographs to time it on, concepts, and a `scratch` folder."""

    def __init__(self, photographs: Path, scratch: Path, device: str, count: int = 40) -> None:
        self._all, needed = list_images([photographs]), max(10 * count, count + 3 * CONCEPTS)
        if len(self._all) < needed:
            raise popout.InputError(f"the benchmark needs a folder of {needed} or more photographs")
        self.images, self.scratch, self.device = self._all[:count], scratch, device
        self.model = popout.load(device=device)
        (self.concept,), self.saved = self._concepts(1), scratch / "concepts"
        self.concept.save(self.saved / "one.concept")

    @cached_property
    def concepts(self) -> list[popout.Concept]:
        """CONCEPTS concepts."""
        return self._concepts(CONCEPTS)

    def _concepts(self, count: int) -> list[popout.Concept]:
        """Make each concept of one photograph's main object, and the others that are most like it."""
        model, crops = self.model, []
        for image in self._all[-max(3 * count, 2 * EXEMPLARS) :]:
            box = model.discover(scene := model.encode(image), 1, 0).boxes.xyxy
            crops.append((read_image(image).rgb.crop(whole_pixels(tuple(box[0]))), model.describe(scene, box)[0]))
        alike = [sorted(crops, key=lambda other: ((other[1] - seed) ** 2).sum()) for _, seed in crops[:count]]
        return [model.concept([crop for crop, _ in ranked[:EXEMPLARS]]) for ranked in alike]

    def find(self, image: ImageLike | popout.Scene) -> popout.Result:
        """Search an image for the one concept."""
        return self.model.find(image, self.concept)

    def folder(self, times: int) -> Path:
        """Return a folder with that many `times` the usual number of images."""
        if not (folder := self.scratch / f"folder {times}").exists():
            for number, image in enumerate(self._all[: times * len(self.images)]):
                write_atomically(folder / f"{number}{image.suffix}", image.read_bytes())
        return folder


_loaded = cache(popout.load)


def encode_in_worker(image: Path, device: str, threads: int) -> None:
    """Encode an image in another process, which loads its model once."""
    torch.set_num_threads(threads)
    _loaded(None, device).encode(image)
