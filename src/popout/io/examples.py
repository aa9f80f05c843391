"""Reading `--examples`: crops in a folder for each class, saved concepts, or boxes in any label format."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from popout.errors import InputError, OnError
from popout.io.exemplars import load_concepts, read_exemplar
from popout.io.images import read_image
from popout.io.labels.archive import unpacked
from popout.io.labels.class_folders import classes_by_folder
from popout.io.labels.entry import Box
from popout.io.labels.folder import read_labels
from popout.io.limits import MAX_EXEMPLARS
from popout.structures.concept import SUFFIX, Concept

Source = tuple[Path, Box | None]  # An exemplar's image, and its box unless the image is a crop.


@dataclass(frozen=True)
class DrawnBox:
    """A box that the user drew on an example image, in pixels of the upright image."""

    image: Path
    label: str
    xyxy: Box


@dataclass
class Examples:
    """What the user's examples give: a concept for each class, by name, and the boxes and class numbers to keep."""

    concepts: dict[str, Concept] = field(default_factory=dict)
    drawn: list[DrawnBox] = field(default_factory=list)  # Every box. Its image may be one of those to label.
    class_numbers: dict[str, int] = field(default_factory=dict)  # The user's own numbers, where the labels give any.
    class_numbers_format: str | None = None  # "coco" for category ids, and "yolo" for indices that count from 0.


def read_examples(path: Path, images: Sequence[Path], on_error: OnError, scratch: Path) -> Examples:
    """Read the examples in a folder, a zip file or a label file. Those of every split count.

    Labels that come without their images are matched with `images`. Only what is drawn is learnt from, so an object
    without a box is never a negative. Each file or box that can't be used is passed to `on_error` and left out.
    `scratch` is an empty folder that has to last as long as the result's paths are used.
    """
    if not path.exists():
        raise InputError(f"{path} is neither a folder, a zip file nor a label file")
    source = unpacked(path, scratch)
    if any(source.glob(f"[!.]*{SUFFIX}")):
        loaded = {concept.name or stem: concept for stem, concept in load_concepts(source).items()}
        examples = Examples({name: Concept(one.like, one.unlike, name) for name, one in sorted(loaded.items())})
    else:
        examples = _from_labels(source, images, on_error, scratch)
    if not examples.concepts:
        raise InputError(f"there are no usable examples in {path}")
    return examples


def _from_labels(path: Path, images: Sequence[Path], on_error: OnError, scratch: Path) -> Examples:
    labels = read_labels(path, elsewhere=images, scratch=scratch)
    boxes = [(entry.image, instance) for entry in labels.entries for instance in entry.instances or []]
    drawn = [DrawnBox(image, instance.label, instance.xyxy) for image, instance in boxes if not instance.difficult]
    root = path if path.is_dir() else path.parent
    crops = labels.image_classes if labels.formats else classes_by_folder(root, (e.image for e in labels.entries))
    sources = defaultdict[str, list[Source]](list)
    for box in drawn:
        sources[box.label].append((box.image, box.xyxy))
    for image, name in crops.items():
        sources[name].append((image, None))
    only_difficult = [
        f"{path}: every box of {name!r} is marked `difficult` or `iscrowd`, so the class has no example"
        for name in sorted({instance.label for _, instance in boxes} - sources.keys())
    ]
    for error in labels.image_errors + labels.label_errors + labels.box_errors + only_difficult:
        on_error(InputError(error))
    return Examples(_concepts(sources, on_error), drawn, labels.class_numbers, labels.class_numbers_format)


def _concepts(sources: dict[str, list[Source]], on_error: OnError) -> dict[str, Concept]:
    """Build each class's concept from as many of its sources as a concept takes, and always from the same ones."""
    concepts, read = {}, lru_cache(1)(read_image)  # The boxes on one image come in a row.
    for name, members in sorted(sources.items()):
        exemplars = []
        for i in sorted(random.Random(0).sample(range(len(members)), min(MAX_EXEMPLARS, len(members)))):
            image, box = members[i]
            try:
                exemplars.append(read_exemplar(read(image), box))
            except InputError as error:
                on_error(error)
        if exemplars:
            concepts[name] = Concept(tuple(exemplars), (), name)
    return concepts
