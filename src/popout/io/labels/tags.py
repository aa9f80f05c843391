"""Tags: a CSV with the columns `image` and `label`, one row a tag, as a spreadsheet saves it."""

import csv
import io
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from popout.errors import InputError

COLUMNS = ("image", "label")


def read_tags(file: Path, names: Sequence[str], faults: list[str]) -> dict[str, list[str]]:
    """The tags of each of the images `names`, which are paths below their folder. Other rows go to `faults`.

    Tags that differ only in letter case are one, under the spelling that most rows have, or else in lower case.
    """
    exact, loose = set(names), defaultdict(set)
    for name in names:
        for ending in _endings(name) + _endings(name.rpartition(".")[0]):
            loose[ending].add(name)
    whole = {_folded(name) for name in names}
    spellings, tags = defaultdict(list), defaultdict(set)
    for line, image, label in _rows(file):
        # A row may give more of the path than the folder has, such as the folder's own name.
        longer = next((ending for ending in _endings(image) if ending in whole), "")
        fitting = {image} & exact or loose.get(_folded(image)) or {n for n in loose[longer] if _folded(n) == longer}
        if len(fitting) != 1 or not label:
            reason = f"{len(fitting) or 'no'} images are named {image!r}" if label else f"{image!r} has no label"
            faults.append(f"{file}, line {line}: {reason}")
        else:
            spellings[_folded(label)].append(label)
            tags[min(fitting)].add(_folded(label))
    spelt = {tag: max(sorted(set(seen), reverse=True), key=seen.count) for tag, seen in spellings.items()}
    return {name: sorted(spelt[tag] for tag in some) for name, some in tags.items()}


def _rows(file: Path) -> list[tuple[int, str, str]]:
    try:
        text = file.read_text("utf-8-sig")
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            headers = ([cell.strip().casefold() for cell in row] for row in reader)
            if header := next((cells for cells in headers if set(COLUMNS) <= set(cells)), None):
                rows = []
                for row in (row for row in reader if any(map(str.strip, row))):
                    if any(map(str.strip, row[len(header) :])):
                        raise InputError(
                            f"{file}, line {reader.line_num}, has more cells than the header; give one row a tag"
                        )
                    image, label = ([*row, *[""] * len(header)][header.index(name)].strip() for name in COLUMNS)
                    rows += [(reader.line_num, image, label)] * ((image.casefold(), label.casefold()) != COLUMNS)
                return rows
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as `CSV UTF-8`") from None
    except (OSError, csv.Error) as error:
        raise InputError(f"{file} can't be read: {error}") from error
    raise InputError(f"{file} has no header with the columns `image` and `label`")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold().replace("\\", "/")


def _endings(path: str) -> list[str]:
    """Longest first."""
    parts = PurePosixPath(_folded(path)).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]
