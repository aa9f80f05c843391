"""Putting stored and new edits on the folder's images, as those are named and stored now."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from popout.annotation.corrections import EARLIEST, Correction, Edit, Finished, follow, read_corrections
from popout.annotation.edits import Edits
from popout.annotation.image_files import ImageFile
from popout.annotation.journal import REVIEWED, read_edits
from popout.annotation.matching import ImageMatcher
from popout.annotation.out_folder import OutFolder
from popout.errors import InputError, OnError
from popout.io.images import image_size


@dataclass(frozen=True)
class Review:
    """The edits in a file for `--review`."""

    edits: list[Edit] = field(default_factory=list)
    written: int = EARLIEST  # When the file was last changed, in milliseconds since 1970.

    @classmethod
    def read(cls, path: Path) -> Review:
        """Read a file that the review page saved."""
        return cls(read_corrections(path), path.stat().st_mtime_ns // 10**6)


@dataclass(frozen=True)
class Gathered:
    """All the edits so far, even on images that are gone."""

    edits: Edits
    misfits: list[Edit]  # Stored boxes that don't fit their image. They are kept, but not used.
    overruled: int  # The number of the review's edits that gave way to later ones.


def followed(edits: Iterable[Edit], matcher: ImageMatcher) -> Iterator[Edit]:
    """Yield each edit on every image that its own has become, or as it is if that image is gone."""
    for edit in edits:
        match edit:  # The first two cases are apart because mypy checks `follow` for one type at a time.
            case Correction():
                yield from follow(edit, matcher) or [edit]
            case Finished():
                yield from follow(edit, matcher) or [edit]
            case _:
                yield edit


def gather(out: OutFolder, matcher: ImageMatcher, review: Review, on_error: OnError) -> Gathered:
    """Merge the edits that `out` holds with those of a `review`, which is refused whole if a box doesn't fit."""
    stored, fresh = list(followed(read_edits(out.path), matcher)), list(followed(review.edits, matcher))
    keys = {edit.key for edit in stored + fresh if isinstance(edit, Correction)}
    sizes = dict(_sizes(matcher.by_key[key] for key in keys & matcher.by_key.keys()))

    def misfit(edit: Edit) -> InputError | None:
        try:
            if isinstance(edit, Correction) and edit.key in sizes:
                edit.check_fits(*sizes[edit.key])
        except InputError as error:
            return error
        return None

    if error := next(filter(None, map(misfit, fresh)), None):
        raise InputError(f"{error}, so none of the review's corrections was applied")
    edits, usable, misfits = Edits(), list[Edit](), list[Edit]()
    for edit in stored:
        if error := misfit(edit):
            on_error(InputError(f"{error}, and is unused; delete its line from {out.path / REVIEWED}"))
        (misfits if error else usable).append(edit)
    # A stored edit's image is reported once, on the run that first meets the file in its new form.
    changed = {name for name in _gone(stored, matcher) if name in matcher.by_name}
    changed = {name for name in changed if not out.thumbnails.path(matcher.by_name[name].key).exists()}
    for name in sorted(changed | _gone(fresh, matcher)):
        on_error(InputError(f"{name} has changed or left the folder since its review, which is unused"))
    edits.absorb(usable)
    return Gathered(edits, misfits, edits.absorb(fresh, review.written))


def _gone(edits: Iterable[Edit], matcher: ImageMatcher) -> set[str]:
    return {edit.image for edit in edits if isinstance(edit, Correction | Finished) and edit.key not in matcher.by_key}


def _sizes(images: Iterable[ImageFile]) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield the key and the upright size of each image whose header can be read."""
    for image in images:
        try:
            yield image.key, image_size(image.path)
        except InputError:  # The job reports this image when it comes to predict on it.
            continue
