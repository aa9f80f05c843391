"""The edits that a user makes in the editor, and the file that holds them.

Each edit gives the whole new state of one thing: a box, whether an image is finished, a class's name or its threshold.
Of two edits of one thing, the one with the later `at` counts, in whatever order they arrive.

Version 1 of the file has only boxes, with no identity and no time. `Edits.absorb` gives them both.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

from popout.annotation.matching import ImageMatcher
from popout.errors import InputError
from popout.io.labels.entry import Box
from popout.io.limits import BOX_SLACK

FORMAT, VERSION = "popout-answers", 2
EARLIEST = 1  # The time of labels that were loaded or migrated, so that any edit in the editor is later.
LATEST = 2**52  # JavaScript can still count on from here.


@dataclass(frozen=True)
class Correction:
    """The user's verdict on one box, in pixels of the upright image. The fields' names are the file's keys."""

    kind: ClassVar = "box"
    image: str  # The image's path below the folder.
    key: str  # The hash of the image's bytes.
    label: str  # The class, by the name that it had first. `ClassName` may have changed that since.
    xyxy: Box
    yes: bool  # Whether the box is confirmed. Otherwise it is deleted.
    new: bool = False  # The user drew, moved or renamed the box, so the model had missed it.
    appearance: str | None = field(default=None, compare=False)  # The hash of the image's thumbnail.
    id: str = ""  # The box's identity on its image. An edited suggestion keeps that of the suggestion.
    at: int = 0  # Milliseconds since 1970.
    origin: Box | None = None  # Where the box was before it was moved or deleted. Nothing is suggested there again.
    withdrawn: bool = False  # The verdict was undone. It is kept so that an older file can't bring it back.

    def checked(self) -> Correction:
        """Return the correction with its values in their proper types. Raise ValueError if one can't be used."""
        if not all(isinstance(flag, bool) for flag in (self.yes, self.new, self.withdrawn)):
            raise ValueError(f"a correction on {self.image} needs true or false for `yes`, `new` and `withdrawn`")
        if not (isinstance(self.id, str) and re.fullmatch(r"\w{0,64}", self.id)):
            raise ValueError(f"a correction on {self.image} has a damaged `id`")
        xyxy, origin = _box(self.xyxy, self.image), None if self.origin is None else _box(self.origin, self.image)
        return replace(_on_image(self), label=_name(self.label), xyxy=xyxy, origin=origin)

    def identified(self) -> Correction:
        """Return the correction with an identity, which is made from its content if it has none."""
        content = repr((self.label, [round(float(value), 2) for value in self.xyxy], self.yes, self.new)).encode()
        return self if self.id else replace(self, id=hashlib.sha256(content).hexdigest()[:16])

    def check_fits(self, width: int, height: int) -> None:
        """Raise InputError unless the box is in pixels of an image of this size."""
        x0, y0, x1, y1 = self.xyxy
        box = f"the box {','.join(f'{value:g}' for value in self.xyxy)} on {self.image}"
        if x0 >= width or y0 >= height or x1 > width + BOX_SLACK or y1 > height + BOX_SLACK:
            raise InputError(f"{box} reaches outside the {width} x {height} image")
        if self.id:  # The editor drew it, in pixels.
            return
        if self.yes and max(x1, y1) <= 1 < max(width, height):
            raise InputError(f"{box} looks like 0..1 units, not pixels of the {width} x {height} image")
        if self.new and min(min(x1, width) - x0, min(y1, height) - y0) < 1:
            raise InputError(f"{box} covers less than a pixel of the {width} x {height} image")


@dataclass(frozen=True)
class Finished:
    """Whether an image is complete. If it is, its boxes are those that were confirmed at this time or later."""

    kind: ClassVar = "finished"
    image: str
    key: str
    done: bool
    at: int
    appearance: str | None = field(default=None, compare=False)

    def checked(self) -> Finished:
        """As `Correction.checked`."""
        if not isinstance(self.done, bool):
            raise ValueError(f"`done` must be true or false for {self.image}")
        return _on_image(self)


@dataclass(frozen=True)
class ClassName:
    """The present name of the class `label`. Classes that share a name are merged, and one with none is deleted."""

    kind: ClassVar = "name"
    label: str
    name: str | None
    at: int

    def checked(self) -> ClassName:
        """As `Correction.checked`."""
        return replace(self, label=_name(self.label), name=None if self.name is None else _name(self.name))


@dataclass(frozen=True)
class ClassThreshold:
    """The lowest score of an exported suggestion of the class with this `name`. None means the job's threshold."""

    kind: ClassVar = "threshold"
    name: str
    threshold: float | None
    at: int

    def checked(self) -> ClassThreshold:
        """As `Correction.checked`."""
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError(f"the threshold of {self.name} must be from 0 to 1")
        return replace(self, name=_name(self.name))


Edit = Correction | Finished | ClassName | ClassThreshold
KINDS: dict[str, type[Edit]] = {one.kind: one for one in (Correction, Finished, ClassName, ClassThreshold)}


def _box(given: Any, image: str) -> Box:
    x0, y0, x1, y1 = box = tuple(map(float, given))
    if not (all(map(math.isfinite, box)) and 0 <= x0 < x1 and 0 <= y0 < y1):
        raise ValueError(f"{given} on {image} is not a box")
    return x0, y0, x1, y1


def _name(given: object) -> str:
    if not isinstance(given, str) or not given.strip():
        raise ValueError(f"{given!r} is not the name of a class")
    given.encode()  # Half of a surrogate pair, which JSON can spell, can't be written to any export.
    return given.strip()


def _on_image[ImageEdit: (Correction, Finished)](edit: ImageEdit) -> ImageEdit:
    if not re.fullmatch(r"\w+", f"{edit.key}") or not isinstance(edit.appearance, str | None):
        raise ValueError(f"a correction on {edit.image} has a damaged `key` or `appearance`")
    return replace(edit, image=str(edit.image), key=str(edit.key))


def parse_edit(stored: Any) -> Edit:
    """Check an edit as JSON gave it. Raise ValueError if it is not one."""
    try:
        given = dict(stored)
        edit = KINDS[given.pop("kind", Correction.kind)](**given).checked()
    except KeyError, TypeError, OverflowError:
        raise ValueError(f"{stored!s:.300} should have the fields image, key, label, xyxy, yes and new") from None
    if not isinstance(edit.at, int) or not 0 <= edit.at <= LATEST:
        raise ValueError(f"{edit.at!r} is not a time")
    return edit


def as_json(edit: Edit) -> dict[str, Any]:
    """Return an edit as `parse_edit` takes it, without the fields that have their default values."""
    values = {one.name: value for one in fields(edit) if (value := getattr(edit, one.name)) != one.default}
    return {"kind": edit.kind, **values}


def follow[ImageEdit: (Correction, Finished)](edit: ImageEdit, matcher: ImageMatcher) -> list[ImageEdit]:
    """Return an edit on each image that its own has become. That is none if the image is gone."""
    moved = []
    for match in matcher.find(edit.image, edit.key, edit.appearance):
        appearance = None if any(match.steps) else edit.appearance  # A turned image looks different.
        one = replace(edit, image=match.image.name, key=match.image.key, appearance=appearance)
        if isinstance(one, Correction):
            one = replace(one, xyxy=match.move(one.xyxy), origin=one.origin and match.move(one.origin))
        moved.append(one)
    return moved


def read_corrections(path: Path) -> list[Edit]:
    """Read a file that the editor or `corrections_to_bytes` wrote."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']!r}")
        if int(stored["version"]) <= VERSION:
            return [parse_edit(edit) for edit in stored["answers"]]
    except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is not a file of corrections saved by review.html: {error}") from error
    raise InputError(f"{path} was saved by a newer popout; upgrade")


def corrections_to_bytes(edits: Iterable[Edit]) -> bytes:
    """Serialise as JSON with one edit on each line, so that the user can delete one."""
    lines = ",\n".join(json.dumps(as_json(edit)) for edit in edits)
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "answers": [\n{lines}\n]}}\n'.encode()
