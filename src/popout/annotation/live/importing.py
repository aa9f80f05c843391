"""Loading existing labels into the editor, as confirmed boxes."""

import tempfile
from pathlib import Path

from popout.annotation.corrections import EARLIEST, Correction, Edit, Finished
from popout.annotation.image_files import ImageFile, file_key
from popout.annotation.live.session import Session
from popout.data import splits
from popout.errors import InputError
from popout.io.exports.classes import from_user
from popout.io.images import image_size, read_image
from popout.io.labels.archive import unpacked
from popout.io.labels.entry import Entry
from popout.io.labels.folder import read_labels


def load_labels(session: Session, path: Path, finished: bool) -> str:
    """Add the labels in a folder, zip file or label file, and return a sentence on what was done.

    Images that the user has edited keep their boxes. With `finished`, the loaded images count as complete.
    """
    paths = {image.path: index for index, image in enumerate(session.library.images)}
    with tempfile.TemporaryDirectory() as scratch:
        labels = read_labels(unpacked(path, Path(scratch)), elsewhere=list(paths), scratch=Path(scratch))
        for error in labels.image_errors + labels.label_errors + labels.box_errors:
            session.report(InputError(error.replace(f"{scratch}/", "")))
        entries = [entry for entry in labels.entries if entry.instances is not None]
        matched = _match(session, entries, paths)
    if not matched:
        raise InputError(f"{path.name} has no labels for the images of this folder")
    with session.lock:
        naming, state = session.naming, session.out.state
        fresh = {image.key: (image, entry) for image, entry in matched if not session.edits.changed_at(image.key)}
        edits: list[Edit] = []
        difficult = 0
        for image, entry in fresh.values():
            instances = [one for one in entry.instances or [] if not one.difficult]
            given = {(box.label, box.xyxy) for box in session.edits.on(image.key)} if not finished else set()
            for one in (one for one in instances if (one.label, one.xyxy) not in given):
                box = Correction(image.name, image.key, naming.label_of(one.label), one.xyxy, True, True, at=EARLIEST)
                edits.append(box.identified())
            difficult += (left_out := len(entry.instances or []) - len(instances))
            if finished and entry.complete and not left_out:
                edits.append(Finished(image.name, image.key, True, EARLIEST))
        session.apply(edits)
    with session.saving_state:
        if labels.class_numbers and not state.class_numbers:
            state.class_numbers = from_user(labels.class_numbers, labels.class_numbers_format)
            session.out.save()
    notes = {
        "images already had edits, and keep them": len({image.key for image, _ in matched}) - len(fresh),
        "labelled images are not in this folder": len(entries) - len(matched),
        "boxes marked `difficult` or `iscrowd` were left out, and their images are not finished": difficult,
    }
    done = f"Loaded {sum(isinstance(edit, Correction) for edit in edits)} boxes on {len(fresh)} images"
    return "; ".join([done, *(f"{count} {note}" for note, count in notes.items() if count)]) + "."


def _match(session: Session, entries: list[Entry], paths: dict[Path, int]) -> list[tuple[ImageFile, Entry]]:
    """Find each entry's image in the folder: the same file, a copy of it, or the only one of its name and size."""
    by_name: dict[str, list[int]] = {}
    for path, index in paths.items():
        by_name.setdefault(path.name, []).append(index)
    if not all(entry.image.resolve() in paths for entry in entries):
        for index in paths.values():
            with session.reading(index):
                session.identify(index)
    matched = []
    for entry in entries:
        same = [paths[path]] if (path := entry.image.resolve()) in paths else session.indices.get(file_key(path))
        namesakes = by_name.get(entry.image.name, [])
        for index in same[:1] if same else namesakes if len(namesakes) == 1 else []:
            with session.reading(index):
                image = session.identify(index)
                if same or _looks_the_same(entry.image, image.path):
                    matched.append((image, entry))
    return matched


def _looks_the_same(one: Path, other: Path) -> bool:
    """Return whether two files hold one picture at one size, as when a labelling tool has saved it again."""
    if image_size(one) != image_size(other):
        return False
    first, second = (splits.thumbnail(read_image(path, draft=True).preview) for path in (one, other))
    return float(first @ second) >= splits.NEAR[1]
