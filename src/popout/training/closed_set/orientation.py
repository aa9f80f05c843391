"""Telling whether training may mirror and rotate the images, which would turn a left arrow into a right one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from popout.data.splits import THUMBNAIL, thumbnail
from popout.io.images import read_image
from popout.io.labels.entry import whole_pixels
from popout.training.closed_set.images import LabelledImage

MAX_IMAGES, MAX_OBJECTS = 60, 30  # Images that are looked at, and objects in each.
MIN_OBJECTS = 4  # Of a class, for it to have a say.
# A turn changes a class if its objects then match others this closely, against how closely they do unturned,
MIN_CLOSENESS = 0.9
MIN_CONFUSED = 0.6  # and this much more of them then match an object of another class.


class Turns(NamedTuple):
    """The changes of orientation that leave every object in its class."""

    mirror: bool
    rotate: bool


def harmless_turns(images: Sequence[LabelledImage]) -> Turns:
    """Match thumbnails of the objects with each other, as they are and turned, to see if turning confuses them."""
    crops, labels = [], []
    for image in [image for image in images if image.counts][:MAX_IMAGES]:
        pixels = read_image(image.path).rgb
        for instance in [instance for instance in image.instances if not instance.difficult][:MAX_OBJECTS]:
            crops.append(thumbnail(pixels.crop(whole_pixels(instance.xyxy))).reshape(THUMBNAIL, THUMBNAIL))
            labels.append(instance.label)
    upright, classes = np.array(crops), np.array(labels)

    def matches(turned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each crop's correlation with its best match among the others, and whether they share a class."""
        correlations = turned.reshape(len(turned), -1) @ upright.reshape(len(upright), -1).T
        np.fill_diagonal(correlations, -1)
        return correlations.max(1), classes[correlations.argmax(1)] == classes

    def harmless(turned: np.ndarray) -> bool:
        (close, right), (turned_close, turned_right) = matches(upright), matches(turned)
        return not any(
            turned_close[own].mean() >= MIN_CLOSENESS * close[own].mean()
            and right[own].mean() - turned_right[own].mean() >= MIN_CONFUSED
            for own in (classes == name for name in set(labels) if labels.count(name) >= MIN_OBJECTS)
        )

    return Turns(harmless(upright[:, :, ::-1]), all(harmless(np.rot90(upright, turns, (1, 2))) for turns in (1, 2, 3)))
