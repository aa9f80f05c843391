"""Reading `--examples`: a folder for each class of crops, saved concepts, or boxes drawn in any label format."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from popout.errors import InputError, OnError
from popout.io.exemplars import load_concepts, read_exemplar
from popout.io.folders import images_in
from popout.io.images import read_image
from popout.io.labels.coco import read_coco_file
from popout.io.labels.entry import Box, Labels, in_pixels
from popout.io.labels.folder import READERS, formats_in
from popout.io.limits import MAX_EXEMPLARS
from popout.structures.concept import SUFFIX, Concept, Exemplar


@dataclass(frozen=True)
class DrawnBox:
    """A box that the user drew on an example image, in pixels of the upright image."""

    image: Path
    label: str
    xyxy: Box


@dataclass
class Examples:
    concepts: dict[str, Concept] = field(default_factory=dict)
    drawn: list[DrawnBox] = field(default_factory=list)  # Every box. Its image may be one of those to label.
    class_numbers: dict[str, int] = field(default_factory=dict)  # The user's own numbers, where the labels give any.
    class_numbers_format: str | None = None  # "coco" for category ids, and "yolo" for indices that count from 0.


def read_examples(path: Path, images: Sequence[Path], on_fault: OnError, scratch: Path) -> Examples:
    """Labels that come without their images are matched with `images`. Only what is drawn is ever learnt from."""
    if path.is_file() and path.suffix.lower() == ".json":
        examples = _from_boxes(read_coco_file(path, images), on_fault)
    elif not path.is_dir():
        raise InputError(f"{path} is neither a folder of examples nor a COCO file")
    elif any(path.glob(f"[!.]*{SUFFIX}")):
        loaded = {concept.name or stem: concept for stem, concept in load_concepts(path).items()}
        examples = Examples({name: Concept(one.like, one.unlike, name) for name, one in sorted(loaded.items())})
    elif len(formats := formats_in(path)) > 1:
        raise InputError(
            f"{path} may hold {' or '.join(formats)} labels; give a folder with one kind, or the COCO file"
        )
    else:
        examples = _from_boxes(READERS[formats[0]](path, images), on_fault) if formats else _from_crops(path, on_fault)
    if not examples.concepts:
        raise InputError(f"there are no usable examples in {path}")
    return examples


def _from_crops(folder: Path, on_fault: OnError) -> Examples:
    files = defaultdict(list)
    for file in images_in(folder):
        if file.parent == folder:
            raise InputError(f"{file} is in no class's folder; put it in one, as in {folder / 'dog' / file.name}")
        files[file.relative_to(folder).parts[0]].append(file)
    exemplars = defaultdict(list)
    for name, members in files.items():
        for file in _some(members):
            try:
                exemplars[name].append(read_exemplar(read_image(file), None))
            except InputError as error:
                on_fault(error)
    return Examples(_concepts(exemplars))


def _from_boxes(labels: Labels, on_fault: OnError) -> Examples:
    drawn, faults, clear = [], labels.faults, defaultdict(list)
    for entry in (entry for entry in labels.entries if entry.instances):
        try:
            size = read_image(entry.image).rgb.size
        except InputError as error:
            faults.append(str(error))
            continue
        for instance in (instance for instance in in_pixels(entry, *size, faults) if not instance.difficult):
            drawn.append(DrawnBox(entry.image, instance.label, instance.xyxy))
            clear[instance.label].append((entry.image, instance.xyxy))
    exemplars, read = defaultdict(list), lru_cache(1)(read_image)
    for name, boxes in clear.items():
        for image, box in _some(boxes):
            try:
                exemplars[name].append(read_exemplar(read(image), box))
            except InputError as error:
                faults.append(str(error))
    for fault in faults:
        on_fault(InputError(fault))
    return Examples(_concepts(exemplars), drawn)


def _some(members: list) -> list:
    """As many as a concept takes, and always the same ones."""
    chosen = random.Random(0).sample(range(len(members)), min(MAX_EXEMPLARS, len(members)))
    return [members[i] for i in sorted(chosen)]


def _concepts(exemplars: dict[str, list[Exemplar]]) -> dict[str, Concept]:
    return {name: Concept(tuple(like), (), name) for name, like in sorted(exemplars.items()) if like}
