"""Publishing a job's labels: the data set in each of its formats, the concepts and the review page."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

from popout.annotation.edits import Edits
from popout.annotation.image_files import ImageFile
from popout.annotation.naming import Naming
from popout.annotation.out_folder import OutFolder
from popout.annotation.outputs import CONCEPTS, TRIAL, WRITERS, named_concepts, save_concepts
from popout.annotation.publishing import hide_from_readers
from popout.annotation.review import PageImage, write_page
from popout.annotation.stability import assign_splits, number_classes
from popout.annotation.summary import Summary
from popout.io.examples import Examples
from popout.io.exports.export import Export, Label, LabelledImage
from popout.io.progress import track
from popout.structures.concept import Concept


@dataclass(frozen=True)
class Labelled:
    """One image's boxes. Their `name` is the class's present name."""

    size: tuple[int, int]
    exported: list[Label]  # With their outlines, if the job has masks.
    suggestions: list[Label]  # At any score, for the review page.
    oddness: Mapping[str, float]  # By the boxes' identities.


@dataclass(frozen=True)
class Publication:
    """What to publish."""

    images: list[ImageFile]
    label: Callable[[ImageFile], Labelled]
    appearances: Mapping[str, str]  # By key.
    edits: Edits
    naming: Naming
    concepts: Mapping[str, Concept]  # By label.
    whole: bool  # Whether the data set covers the whole folder.
    examples: Examples = field(default_factory=Examples)
    finished_only: bool = False  # The other images are then on the review page alone.
    trial: bool = False  # A trial goes to a subfolder, and leaves no trace on the main outputs' splits and classes.


def publish(out: OutFolder, given: Publication, summary: Summary) -> None:
    """Label the images, replace the outputs in `out`, and count them in the `summary`."""
    state, naming, publisher = out.state, given.naming, out.publisher(TRIAL if given.trial else "")
    names, splits = naming.names, state.splits
    numbers = number_classes(state, given.examples, naming)
    wanted = [not given.finished_only or given.edits.is_finished(image.key) for image in given.images]
    if state.formats != ["coco"]:
        appearances = {image.key: given.appearances[image.key] for image in compress(given.images, wanted)}
        videos = {image.key: image.frame.video for image in given.images if image.frame}
        splits = assign_splits(splits, appearances, videos, out.thumbnails)
    summary.boxes = Counter(dict.fromkeys(names, 0))

    def labelled() -> Iterator[PageImage]:
        for file, is_wanted in zip(track(given.images, "Labelling"), wanted, strict=True):
            one, split, appearance = given.label(file), splits.get(file.key, "train"), given.appearances[file.key]
            image = LabelledImage(file.path, file.name, file.key, one.size, one.exported, split, appearance, file.frame)
            if is_wanted:
                summary.add(image)
            yield PageImage(image, one.suggestions, one.oddness)

    with out.staging() as staged, _spooled(labelled(), out.work) as replay:
        exported = lambda: (one.image for one in compress(replay(), wanted))  # noqa: E731
        export = Export(staged, publisher.home, exported, numbers, state.masks, state.links, publisher.image_sources)
        for format in state.formats:
            WRITERS[format](export)
        save_concepts(named_concepts(given.concepts, naming), staged / CONCEPTS)
        write_page(staged, publisher.home, out.thumbnails.folder, replay(), given.edits, naming, state.identity)
        if not given.trial:
            state.class_numbers, state.splits = numbers, splits
            state.exported_as = {naming.label_of(name): name for name in numbers["coco"]}
            state.labelled, state.finished = sum(wanted), given.whole
            state.user_class_numbers = given.examples.class_numbers or state.user_class_numbers
        aside = publisher.publish(staged, export.sources)
    (publisher.home / CONCEPTS).mkdir(exist_ok=True)
    if given.trial:
        hide_from_readers(publisher.home)
        summary.out /= TRIAL
        summary.notes.append(f"The earlier labels are unchanged, and this sample's are in {summary.out}")
    if own := [f"{name} {naming.threshold(name):g}" for name in names if name in naming.thresholds]:
        summary.notes.append(f"These classes have their own thresholds, from the editor: {', '.join(own)}")
    if aside:
        summary.notes.append(f"Files that another program changed or made were in the way: see {aside}")


@contextmanager
def _spooled(images: Iterable[PageImage], folder: Path) -> Iterator[Callable[[], Iterator[PageImage]]]:
    """Hold the `images` in an unnamed file in `folder`, and give a function that reads them again from the start."""
    with tempfile.TemporaryFile(dir=folder) as spool:
        for image in images:
            pickle.dump(image, spool)
        end = spool.seek(0, os.SEEK_END)

        def replay() -> Iterator[PageImage]:
            position = 0  # Each reader has its own, since several may take turns.
            while position < end:
                spool.seek(position)
                image, position = pickle.load(spool), spool.tell()
                yield image

        yield replay
