"""Tags: a CSV file with the columns `image` and `label`, as a spreadsheet saves it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from popout.errors import InputError
from popout.io.labels.names import folded
from popout.io.labels.parsed import class_name
from popout.io.labels.text import read_table

IMAGE_COLUMN, LABEL_COLUMN = re.compile(r"images?|file[ _]?name"), re.compile(r"(?:label|tag)s?[ _]?\d*")


def read_tags(file: Path, names: Sequence[str], errors: list[str]) -> dict[str, list[str]]:
    """Return the sorted tags of each tagged image among `names`, which are paths below the images' folder.

    A row that fits no image, or several, is described in `errors`. Tags that differ only in letter case are one tag,
    under the spelling that most rows have, or else in lower case.
    """
    rows = _rows(file)
    matches = _matches({image for _, image, _ in rows}, names)
    alone = {folded(label) for _, _, labels in rows for label in labels if "," not in label}
    spellings, tags = defaultdict[str, Counter[str]](Counter), defaultdict(set)
    for line, image, labels in rows:
        if len(matches[image]) != 1 or not labels:
            count = len(matches[image]) or "no"
            reason = f"{count} images are named {image!r}" if labels else f"{image!r} has no label"
            errors.append(f"{file}, line {line}: {reason}")
            continue
        for label in labels:
            parts = [part.strip() for part in label.split(",") if part.strip()]
            if len(parts) > 1 and alone.isdisjoint(map(folded, parts)):
                raise InputError(
                    f"{file}, line {line}: {label!r} may be one tag or several; "
                    "give one row a tag, or separate tags by `|`, and put no comma in a tag"
                )
            for part in parts:
                spellings[folded(part)][part] += 1
                tags[min(matches[image])].add(folded(part))
    spelt = {tag: max(sorted(seen, reverse=True), key=seen.__getitem__) for tag, seen in spellings.items()}
    return {name: sorted(spelt[tag] for tag in some) for name, some in tags.items()}


def _rows(file: Path) -> list[tuple[int, str, list[str]]]:
    """Return each row's line number, image and labels. Semicolons, bars and line breaks separate labels in a cell."""

    def columns(cells: list[str], pattern: re.Pattern[str]) -> list[int]:
        return [i for i, cell in enumerate(cells) if pattern.fullmatch(cell.casefold())]

    def is_header(cells: list[str]) -> bool:
        return bool(columns(cells, IMAGE_COLUMN) and columns(cells, LABEL_COLUMN))

    if not (table := read_table(file, is_header)):
        raise InputError(f"{file} has no header with the columns `image` and `label`")
    header, rows = table[0][1], []
    width = max(i for i, cell in enumerate(header) if cell) + 1
    image_column = min(columns(header, IMAGE_COLUMN), key=lambda i: header[i].casefold() != "image")
    label_columns = columns(header, re.compile(r"labels?[ _]?\d*")) or columns(header, LABEL_COLUMN)
    for line, cells in (row for row in table if not is_header(row[1])):
        if any(cells[width:]):
            raise InputError(f"{file}, line {line}, has more cells than the header; give one row a tag")
        cells = cells + [""] * width
        labels = (label.strip() for i in label_columns for label in re.split(r"[;|\n]", cells[i]))
        rows.append((line, cells[image_column], [class_name(" ".join(label.split())) for label in labels if label]))
    return rows


def _matches(images: set[str], names: Sequence[str]) -> dict[str, set[str]]:
    """Return the `names` that each of a table's `images` may mean."""
    by_ending, whole = defaultdict(set), defaultdict(set)
    for name in names:
        whole[_endings(name)[0]].add(name)
        for ending in _endings(name) + _endings(name.rpartition(".")[0]):
            by_ending[ending].add(name)
    matches, longer = {}, defaultdict(list)
    for image in images:
        endings = _endings(image) or [""]
        matches[image] = {image} & whole.get(endings[0], set()) or by_ending.get(endings[0], set())
        # A row may give more of the path than the folder has, such as the folder's own name.
        if not matches[image] and (known := next(filter(whole.__contains__, endings), None)):
            longer[known].append(image)
    for ending, some in longer.items():
        if len({_endings(image)[0] for image in some}) == 1:  # Or else they are namesakes from several folders.
            matches |= dict.fromkeys(some, whole[ending])
    return matches


def _endings(path: str) -> list[str]:
    """Return a path and each shorter ending of it, longest first."""
    parts = PurePosixPath(folded(path).replace("\\", "/")).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]
