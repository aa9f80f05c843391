"""What the speed benchmarks share: a model, photographs, and concepts of objects in other photographs."""

from pathlib import Path

import popout
from popout.io.folders import list_images
from popout.io.images import ImageLike, read_image
from popout.io.labels.entry import whole_pixels
from popout.structures.saving import write_atomically

IMAGES, CONCEPTS = 40, 20


class Setup:
    """The bundled model, IMAGES photographs to time it on, CONCEPTS concepts, and a `scratch` folder."""

    def __init__(self, photographs: Path, scratch: Path, device: str) -> None:
        self._all = list_images([photographs])
        if len(self._all) < 10 * IMAGES:
            raise popout.InputError(f"the benchmark needs a folder of {10 * IMAGES} or more photographs")
        self.images, self.scratch, self.device = self._all[:IMAGES], scratch, device
        self.model = model = popout.load(device=device)
        crops = []
        # A concept is one photograph's main object, with the three others that are most like it.
        for image in self._all[-3 * CONCEPTS :]:
            box = model.discover(scene := model.encode(image), 1, 0).boxes.xyxy
            crops.append((read_image(image).rgb.crop(whole_pixels(tuple(box[0]))), model.describe(scene, box)[0]))
        alike = [sorted(crops, key=lambda other: ((other[1] - seed) ** 2).sum())[:4] for _, seed in crops[:CONCEPTS]]
        self.concepts = [model.concept([crop for crop, _ in four]) for four in alike]
        self.saved = scratch / "concepts"
        self.concepts[0].save(self.saved / "one.concept")

    def find(self, image: ImageLike | popout.Scene) -> popout.Result:
        """Search an image for the first concept."""
        return self.model.find(image, self.concepts[0])

    def folder(self, times: int) -> Path:
        """Return a folder with that many `times` the usual number of images."""
        if not (folder := self.scratch / f"folder {times}").exists():
            for number, image in enumerate(self._all[: times * IMAGES]):
                write_atomically(folder / f"{number}{image.suffix}", image.read_bytes())
        return folder
