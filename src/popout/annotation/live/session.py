"""The state behind the editor: the images, the user's edits and the suggestions. It never runs the model.

Every change gets a number in one log, from which each open tab catches up. Any thread may call any method.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from popout.annotation.corrections import Correction, Edit, Finished, as_json
from popout.annotation.edits import Edits
from popout.annotation.feedback import final_labels
from popout.annotation.gathering import followed
from popout.annotation.image_files import ImageFile, list_sources
from popout.annotation.inputs import ChosenModel, given_boxes, kept_examples
from popout.annotation.journal import append_edits, read_edits, write_edits
from popout.annotation.live.library import Library
from popout.annotation.live.suggestions import SETTLED, Search, Suggestions, SuggestionStore
from popout.annotation.matching import ImageMatcher
from popout.annotation.naming import Naming
from popout.annotation.out_folder import SUGGESTIONS, OutFolder
from popout.annotation.review import box_row, page_facts, read_page
from popout.errors import InputError
from popout.io.exports.export import Label


class Session:
    """One run of `popout label` on a locked `--out` folder."""

    def __init__(self, out: OutFolder, source: Path, model: ChosenModel, on_error: Callable[[Exception], None]) -> None:
        self.out, self.model, self._on_error = out, model, on_error
        self.lock = threading.RLock()
        self.saving_state = (
            threading.Lock()
        )  # Held while the folder's state is changed and stored, which may take long.
        self.changed = threading.Event()  # Set whenever there may be new work for the model.
        self.problems: list[str] = []
        self.unreadable: set[int] = set()
        images = list_sources(source, out.work, out.state.every, self.report)
        self.library, self.store = Library(images, out, model.manifest.drafts), SuggestionStore(out.work / SUGGESTIONS)
        self.examples = kept_examples(out)
        tags = chain.from_iterable(row["labels"] for row in out.state.tags)
        self.given = sorted({*self.examples, *tags} or model.classes)  # The classes that need no box to exist.

        self.edits = Edits()
        self.edits.absorb(read_edits(out.path))
        self.edits.add_given(given_boxes(out))
        self.edit_count = 0  # It grows whenever there is more to learn from.
        self._naming: Naming | None = None
        self._log: list[Edit | int] = []  # An edit, or the index of an image whose row has changed.
        self._labelled_as: dict[str, set[str]] = defaultdict(set)  # The keys that an image name had when it was edited.
        for edit in self._image_edits():
            self._labelled_as[edit.image].add(edit.key)

        self.suggestions: dict[str, Suggestions] = {}  # By key, for the images that have been identified.
        self.indices: dict[str, list[int]] = defaultdict(list)  # By key. Exact copies share their boxes.
        facts, pages = read_page(out.path)  # What `annotate` or the last export suggested, until there is better.
        search = Search(classes=dict.fromkeys([*facts.get("names", ()), *facts.get("classes", ())], SETTLED))
        self._from_page = {one.key: (one, search) for one in pages}
        self.open_index: int | None = None
        self.open_is_edited = False

    def report(self, error: Exception) -> None:
        """Show a problem in the page and on the terminal, once."""
        if str(error) not in self.problems:
            self.problems.append(str(error))
            self._on_error(error)

    @property
    def naming(self) -> Naming:
        """The present classes."""
        with self.lock:
            self._naming = self._naming or self.edits.naming(self.given, self.out.state.threshold)
            return self._naming

    def apply(self, edits: Sequence[Edit]) -> None:
        """Store one action's edits, and then apply them. If this raises, nothing has changed."""
        for edit in edits:
            if not edit.at or (isinstance(edit, Correction) and not edit.id):
                raise InputError("an edit needs its time, and a box its identity")
            if isinstance(edit, Correction) and (size := self.library.known_size(edit.key)):
                edit.check_fits(*size)
        with self.lock:
            append_edits(self.out.path, edits)
            self._put(edits)
            key = None if self.open_index is None else self.library.images[self.open_index].key
            self.open_is_edited |= any(isinstance(edit, Correction) and edit.key == key for edit in edits)

    def _put(self, edits: Sequence[Edit]) -> None:
        self._log += [self.edits.put(edit) for edit in edits]
        self.edit_count, self._naming = self.edit_count + 1, None
        self.changed.set()

    def save(self) -> None:
        """Move the journal's edits into `reviewed.json`."""
        with self.lock:
            write_edits(self.out.path, self.edits)

    def identify(self, index: int) -> ImageFile:
        """Return an image with its key, and from now on know its edits and its suggestions."""
        before, image = self.library.images[index].key, self.library.identify(index)
        with self.lock:
            if index not in self.indices[image.key]:
                self.indices[before] = [other for other in self.indices[before] if other != index]
                self.indices[image.key].append(index)
                if image.key not in self.suggestions and (
                    found := self.store.read(image.key) or self._paged(image.key)
                ):
                    self.suggestions[image.key] = found
                self._log.append(index)
                if image.key in self.edits.boxes:  # Its boxes can serve as exemplars now.
                    self.edit_count += 1
                    self.changed.set()
                if earlier := self._labelled_as.get(image.name, set()) - {image.key}:
                    self._follow(earlier, [image])
                    if not self.edits.changed_at(image.key) and not self.edits.on(image.key):
                        self.report(InputError(f"{image.name} has changed since it was labelled, so it starts afresh"))
        return image

    def _paged(self, key: str) -> Suggestions | None:
        if key not in self._from_page:
            return None
        image, search = self._from_page.pop(key)
        found = Suggestions(image.size, [label for label in image.labels if not label.confirmed], search)
        if not all(label.id for label in found.boxes):  # The page is from release 0.2.0.
            found = Suggestions(image.size, found.predictions().identified().as_labels(), search)
        return found

    def _image_edits(self) -> list[Correction | Finished]:
        return [edit for edit in self.edits if isinstance(edit, Correction | Finished)]

    def _follow(self, keys: set[str], images: list[ImageFile]) -> None:
        """Copy the edits of the images that had these `keys` to those of the `images` that have the same pixels."""
        matcher = ImageMatcher(images, self.out.thumbnails, self.library.draft)
        with self.lock:
            edits = [edit for edit in self._image_edits() if edit.key in keys]
        moved = [e for e in followed(edits, matcher) if isinstance(e, Correction | Finished) and e.key not in keys]
        with self.lock:
            self._put(moved)  # They needn't be in the journal, since the next start would find them again.

    def identify_all(self, stop: threading.Event) -> None:
        """Identify every image, those with edits first, and find the ones that were both renamed and changed."""
        images = self.library.images
        for index in sorted(range(len(images)), key=lambda index: images[index].name not in self._labelled_as):
            if stop.is_set():
                return
            with self.reading(index):
                self.identify(index)
        self.library.save_keys()
        with self.lock:
            lost = {key for keys in self._labelled_as.values() for key in keys if not self.indices.get(key)}
        for index in range(len(images)) if lost else ():
            if stop.is_set():
                return
            with self.reading(index):
                self.library.thumbnail(self.identify(index))
        if lost:
            self._follow(lost, [image for index, image in enumerate(images) if index not in self.unreadable])

    @contextmanager
    def reading(self, index: int) -> Iterator[None]:
        """Turn an InputError in the block into a report, and pass over that image from then on."""
        try:
            yield
        except InputError as error:
            self.unreadable.add(index)
            self.report(error)

    def open(self, index: int) -> None:
        """Note that the user is looking at an image, so that the model turns to it first."""
        with self.lock:
            if index != self.open_index:
                self.open_index, self.open_is_edited = index, False
        self.changed.set()

    def suggest(self, key: str, suggestions: Suggestions) -> None:
        """Replace an image's suggestions."""
        with suppress(OSError):  # On a full disk the user still gets them. Their edits report the disk.
            self.store.write(key, suggestions)
        with self.lock:
            self.suggestions[key] = suggestions
            self._log += self.indices[key]

    def labels(self, image: ImageFile) -> list[Label]:
        """Return the boxes that the page shows on an image, and that an export would hold."""
        found = self.suggestions.get(image.key) or Suggestions(self.library.size(image), [], Search())
        with self.lock:
            naming, boxes, finished = self.naming, self.edits.on(image.key), self.edits.is_finished(image.key)
        return final_labels(found.predictions().renamed(naming.name_of), naming.named(boxes), finished, naming)

    def row(self, index: int) -> list[Any]:
        """Return what the page knows of an image. What has not been read yet is None."""
        image = self.library.images[index]
        found = self.suggestions.get(image.key)
        size = found.size if found else self.library.known_size(image.key) or (None, None)
        return [image.name, image.key or None, None, *size, found and [box_row(box, box.name) for box in found.boxes]]

    def snapshot(self) -> tuple[dict[str, Any], list[list[Any]]]:
        """Return the page's facts and rows."""
        with self.lock:
            # A copy of the folder has the same identity, and on one port it would share the browser's storage.
            facts = page_facts(self.edits, self.naming, f"{self.out.state.identity} {self.out.path}")
            return facts | {"revision": len(self._log)}, [self.row(i) for i in range(len(self.library.images))]

    @property
    def revision(self) -> int:
        """The number of changes so far."""
        return len(self._log)

    def changes(self, since: int) -> dict[str, Any]:
        """Return the edits and the images' rows that have changed since a revision."""
        with self.lock:
            entries = self._log[since:]
            rows = [[index, self.row(index)] for index in {entry for entry in entries if isinstance(entry, int)}]
            edits = [as_json(entry) for entry in entries if not isinstance(entry, int)]
            return {"revision": len(self._log), "edits": edits, "rows": rows}
