"""The choices that must hold from run to run: the sample for statistics, the splits and the class numbers."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from PIL import Image

from popout.annotation.image_files import ImageFile, random_sample
from popout.annotation.naming import Naming
from popout.annotation.prediction_cache import PredictionCache
from popout.annotation.predictions import OBJECT
from popout.annotation.state import JobState
from popout.annotation.thumbnails import Thumbnails
from popout.data import splits
from popout.io.examples import Examples
from popout.io.exports.classes import ClassNumbers, from_user, with_classes

SAMPLE = 2000  # The folder's statistics come from at most this many images.
TAG_SAMPLE = 50  # They also come from this many images of each tag, however rare the tag is.
VAL_SHARE = 0.2
WHOLE_GROUP = 100  # More near-duplicates than this, if they fill the folder, are taken for a fixed camera's frames.


def statistics_sample(
    earlier: list[str], images: list[ImageFile], tags: Mapping[str, list[str]], cached: PredictionCache
) -> list[str]:
    """Return the keys of the images that the folder's statistics come from.

    They are the `earlier` ones wherever those are still `cached`, so that new images change no label of the old ones.
    """
    kept = {key for key in earlier if key in cached and (key in tags or not tags)}
    keys = set(kept) or {image.key for image in random_sample(images, SAMPLE)}
    known, counts = {tag for key in kept for tag in tags.get(key, [])}, Counter[str]()
    for key in sorted({image.key for image in images} & tags.keys()):
        if any(tag not in known and counts[tag] < TAG_SAMPLE for tag in tags[key]):
            keys.add(key)
            counts.update(tags[key])
    return sorted(keys)


def assign_splits(
    earlier: dict[str, str], appearances: Mapping[str, str], videos: Mapping[str, str], thumbnails: Thumbnails
) -> dict[str, str]:
    """Return "train" or "val" by key and by appearance, given each image's appearance and each frame's video by key.

    Near-duplicates share a split, and so do the frames of one video. An image keeps its `earlier` split, unless it is
    in "val" and turns out to have a near-duplicate in "train": then it moves there too, so that no model is validated
    on what it has seen.
    """
    sides = {
        appearance: side
        for key, appearance in appearances.items()
        if (side := earlier.get(appearance) or earlier.get(key))
    }
    if not earlier.keys() >= set(appearances.values()):
        # Version 1 knew images only by their keys, which an edit to the metadata changes.
        edited = {thumbnails.appearance(key): side for key, side in earlier.items() if key not in appearances}
        sides = {appearance: edited[appearance] for appearance in appearances.values() if appearance in edited} | sides
        keys = {appearance: key for key, appearance in appearances.items()}
        vectors = np.empty((len(keys), splits.THUMBNAIL**2), np.float32)
        for vector, key in zip(vectors, keys.values(), strict=True):
            with Image.open(thumbnails.path(key)) as image:
                image.draft("L", (4 * splits.THUMBNAIL,) * 2)
                vector[:] = splits.thumbnail(image)
        # `draw` keeps together the images that have one hash, so a video's frames all go by that of its first.
        firsts: dict[str, str] = {}
        hashes = [firsts.setdefault(videos.get(key, appearance), appearance) for appearance, key in keys.items()]
        known = [(one, sides[appearance]) for appearance, one in zip(keys, hashes, strict=True) if appearance in sides]
        drawn = splits.draw(vectors, hashes, VAL_SHARE, dict(sorted(known, reverse=True)), WHOLE_GROUP)
        training = {one: side for one, side in drawn.items() if side == "train"}
        if not training:  # All the images are near-duplicates of each other.
            drawn = dict.fromkeys(hashes, "train")
        elif sides:  # With a share of 1, every group of near-duplicates that has no training image goes to "val".
            drawn = splits.draw(vectors, hashes, 1, training, WHOLE_GROUP)
        sides = {appearance: drawn[one] for appearance, one in zip(keys, hashes, strict=True)}
    return earlier | sides | {key: sides[appearance] for key, appearance in appearances.items()}


def number_classes(state: JobState, examples: Examples, naming: Naming) -> ClassNumbers:
    """Return the numbers of the earlier exports' classes, with the new ones added at the end.

    A renamed class keeps its number, and a merged or deleted one gives it up. The examples' own numbers take over when
    they are new or have changed. A job that has examples or tags, and shares no class with the earlier exports, starts
    afresh.
    """
    names, labels = naming.names, {name: label for label, name in state.exported_as.items()}

    def carried(numbers: Mapping[str, int], labels: Mapping[str, str]) -> dict[str, int]:
        """Return the `numbers` by the classes' present names."""
        kept: dict[str, int] = {}
        for old in sorted(numbers, key=lambda old: naming.name_of(labels.get(old, old)) != old):
            if name := naming.name_of(label := labels.get(old, old)):
                kept.setdefault(name, numbers[old])
            elif label not in (OBJECT, *naming.renamed):  # It has no box now, but a trained model may know its number.
                kept.setdefault(old, numbers[old])
        return dict(sorted(kept.items(), key=lambda item: item[1]))

    numbers = {format: carried(some, labels) for format, some in state.class_numbers.items()}
    earlier, given = numbers.get("yolo", {}), carried(examples.class_numbers, {})
    if given and state.user_class_numbers not in (None, examples.class_numbers):
        own = from_user(given, examples.class_numbers_format)
        return with_classes(own, [*(name for name in earlier if name in names), *sorted(names)])
    afresh = state.inputs and earlier.keys().isdisjoint(names)
    return with_classes({} if afresh else numbers, [*sorted(names), *given])
