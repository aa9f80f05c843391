"""What a person said on the review page, and the file that holds it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from popout.errors import InputError
from popout.io.labels.entry import Box
from popout.structures.boxes import iou

FORMAT, VERSION = "popout-answers", 1
SAME_BOX = 0.9  # the IoU above which a later answer corrects an earlier one


@dataclass(frozen=True)
class Correction:
    image: str  # its name, for people
    key: str  # of its bytes: an answer follows a renamed image, and lapses on a changed one
    label: str
    xyxy: Box
    yes: bool
    new: bool = False  # drawn or named by the person, so the search had missed it


def read_corrections(path: Path) -> list[Correction]:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']!r}")
        newer = stored["version"] > VERSION
        answers = [] if newer else [_answer(**answer) for answer in stored["answers"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a file of answers saved by review.html: {error}") from error
    if newer:
        raise InputError(f"{path} was saved by a newer popout; upgrade")
    return answers


def _answer(image: Any, key: Any, label: Any, xyxy: Any, yes: Any, new: Any = False) -> Correction:
    x0, y0, x1, y1 = box = tuple(map(float, xyxy))
    if not (all(map(math.isfinite, box)) and 0 <= x0 < x1 and 0 <= y0 < y1):
        raise ValueError(f"{xyxy} on {image} is not a box")
    if not (isinstance(label, str) and label.strip() and isinstance(yes, bool) and isinstance(new, bool)):
        raise ValueError(f"an answer on {image} needs a label, and true or false for `yes`")
    return Correction(str(image), str(key), label.strip(), (x0, y0, x1, y1), yes, new)


def corrections_to_bytes(answers: Iterable[Correction]) -> bytes:
    """An answer a line, so that a person can delete one."""
    lines = ",\n".join(json.dumps(asdict(answer)) for answer in answers)
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "answers": [\n{lines}\n]}}\n'.encode()


def merge_corrections(answers: Iterable[Correction]) -> dict[str, list[Correction]]:
    """By image, without those that a later one repeats or corrects."""
    kept: dict[str, list[Correction]] = defaultdict(list)
    for answer in answers:
        earlier = kept[answer.key]
        if answer not in earlier:
            same = iou(np.array([answer.xyxy]), np.reshape([old.xyxy for old in earlier], (-1, 4)))[0] > SAME_BOX
            corrected = [
                s and (old.label == answer.label or old.yes & answer.yes) for s, old in zip(same, earlier, strict=True)
            ]
            kept[answer.key] = [*(old for old, gone in zip(earlier, corrected, strict=True) if not gone), answer]
    return dict(kept)
