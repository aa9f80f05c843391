"""Choosing the boxes that a trained model keeps as its classes' exemplars."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from popout.errors import InputError, OnError
from popout.io.exemplars import read_exemplar
from popout.io.images import read_image
from popout.io.labels.entry import Instance, whole_pixels
from popout.structures.boxes import side
from popout.structures.concept import Concept
from popout.training.closed_set.images import LabelledImage

# Each exemplar adds to the model's size and to every search, so a model with many classes keeps fewer of each.
IN_ALL, FEWEST, MOST = 24, 4, 8


def class_concepts(images: Sequence[LabelledImage], names: Sequence[str], on_error: OnError) -> list[Concept]:
    """Return a concept of each class, from boxes on as many different images as there can be."""
    count, by_image = int(np.clip(IN_ALL // len(names), FEWEST, MOST)), defaultdict(list)
    for name in names:
        for image, instance in _ranked(images, name)[:count]:
            by_image[image].append(instance)
    exemplars = defaultdict(list)
    for image, instances in by_image.items():
        raster = read_image(image.path)
        for instance in instances:
            try:
                exemplars[instance.label].append(read_exemplar(raster, whole_pixels(instance.xyxy)))
            except InputError as error:
                on_error(error)
    if missing := [name for name in names if not exemplars[name]]:
        raise InputError(f"the class {missing[0]!r} has no usable box; mend or remove its labels")
    return [Concept(tuple(exemplars[name]), (), name) for name in names]


def _ranked(images: Sequence[LabelledImage], name: str) -> list[tuple[LabelledImage, Instance]]:
    """Sort a class's boxes: first each image's best, then each one's second best, and so on.

    A good box is clear of the image's edges, and a little larger than most.
    """
    boxes = {image: [i for i in image.instances if i.label == name and not i.difficult] for image in images}
    typical, ranked = np.quantile([side(i.xyxy) for some in boxes.values() for i in some], 0.6), []
    for image, some in boxes.items():
        cut = [min(*i.xyxy[:2], *np.subtract(image.size, i.xyxy[2:])) < 1 for i in some]
        order = np.lexsort(([abs(side(i.xyxy) - typical) for i in some], cut))
        ranked += [(place + cut[i], image, some[i]) for place, i in enumerate(order)]
    return [(image, instance) for _, image, instance in sorted(ranked, key=lambda row: row[0])]
