"""Results as a table, as lines of JSON or as CSV. Names are users' text, so control characters in them are escaped."""

import csv
import json
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from popout.errors import InputError
from popout.io.folders import is_video
from popout.io.terminal import printable

Json = Annotated[bool, Option("--json", help="Print a line of JSON for each image or frame, and no table.")]
Csv = Annotated[bool, Option("--csv", help="Print a row of CSV for each box, and no table.")]
Counts = Annotated[
    bool, Option("--counts", help="Print a row of CSV for each image or frame, with the count of each class.")
]
Format = Literal["table", "json", "csv", "counts"]

BOXES_SHOWN = 3
FORMULA_STARTS = ("=", "+", "-", "@")
UNNAMED = "object"  # The class of `discover`'s boxes, and of a concept with no name.


def chosen_format(as_json: bool, as_csv: bool, as_counts: bool) -> Format:
    """Return the format that the flags `--json`, `--csv` and `--counts` ask for."""
    flags: dict[Format, bool] = {"json": as_json, "csv": as_csv, "counts": as_counts}
    given = [name for name, flag in flags.items() if flag]
    if len(given) > 1:
        raise InputError(f"give --{given[0]} or --{given[1]}, not both")
    return given[0] if given else "table"


class Report:
    """Prints each result as it comes, so that a long job can be read, piped or stopped at any time.

    `files` are the images and videos that may come up, and `classes` the labels that boxes may have. A box without a
    label is of the first class. With `tracked`, boxes have a track, and counts are of each file's distinct objects.
    """

    def __init__(
        self, files: Sequence[Path], format: Format, classes: Sequence[str] = (UNNAMED,), tracked: bool = False
    ) -> None:
        self._width = min(60, max([len("image"), *(len(printable(file)) for file in files)]))
        self._format, self._classes, self._tracked = format, list(dict.fromkeys(classes)), tracked
        self._moment = ["frame", "time"] if any(map(is_video, files)) else []
        self._objects: dict[int, str] = {}  # The class of each track in the current file.
        self._started = False

    def add(self, result: dict[str, Any]) -> None:
        """Print one image's or frame's result, given as the fields that `--json` prints."""
        if self._tracked:
            self._objects |= {box["track"]: self._label(box) for box in result["boxes"]}
        if self._format == "json":
            print(json.dumps(result), flush=True)
        elif self._format == "csv":
            self._add_boxes(result)
        elif self._format == "table":
            self._add_to_table(result)
        elif not self._tracked:
            place = {key: result.get(key) for key in ("image", *self._moment)}
            self._add_counts(place, map(self._label, result["boxes"]))

    def end_file(self, file: Path) -> None:
        """Print how many objects were tracked in a file whose results have all been added."""
        labels, self._objects = self._objects.values(), {}
        if self._tracked and self._format == "counts":
            self._add_counts({"image": str(file)}, labels)
        elif self._tracked and self._format == "table":
            classes = ", ".join(f"{count} {name}" for name, count in Counter(labels).most_common() if name != UNNAMED)
            total = f"{file}: {len(labels)} object{'s' * (len(labels) != 1)}"
            print(printable(f"{total} ({classes})" if classes else total), flush=True)

    def _label(self, box: dict[str, Any]) -> str:
        return box.get("label", self._classes[0])

    def _add_boxes(self, result: dict[str, Any]) -> None:
        moment, track = [result.get(key) for key in self._moment], ["track"] * self._tracked
        rows = [
            [result["image"], self._label(box), box["score"], *box["xyxy"], *moment, *(box[key] for key in track)]
            for box in result["boxes"]
        ]
        self._write(["image", "label", "score", "xmin", "ymin", "xmax", "ymax", *self._moment, *track], rows)

    def _add_counts(self, place: dict[str, Any], labels: Iterable[str]) -> None:
        counts, columns = Counter(labels), [f"{name} (class)" if name in place else name for name in self._classes]
        self._write([*place, *columns], [[*place.values(), *(counts[name] for name in self._classes)]])

    def _write(self, header: list[str], rows: list[list[Any]]) -> None:
        """Print rows of CSV. Users' text is quoted, since some spreadsheets split rows at semicolons too."""
        if not self._started:
            quoting: Literal[0, 1] = csv.QUOTE_MINIMAL if all(map(str.isidentifier, header)) else csv.QUOTE_ALL
            csv.writer(sys.stdout, quoting=quoting, lineterminator="\n").writerow(map(_cell, header))
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(map(_cell, row) for row in rows)
        sys.stdout.flush()
        self._started = True

    def _add_to_table(self, result: dict[str, Any]) -> None:
        if not self._started:
            detail = "boxes  x0,y0,x1,y1 (score)" if "boxes" in result else "same class"
            self._row("image", "frame", "time", "score", detail)
        detail = _boxes(result["boxes"]) if "boxes" in result else "yes" if result["score"] >= 0.5 else "no"
        time = f"{result['time']:.2f}" if "time" in result else ""
        self._row(printable(result["image"]), result.get("frame", ""), time, f"{result['score']:.2f}", detail)
        self._started = True

    def _row(self, name: str, frame: int | str, time: str, score: str, detail: str) -> None:
        moment = f"  {frame:>6}  {time:>8}" if self._moment else ""
        print(f"{name:<{self._width}}{moment}  {score:>5}  {detail}", flush=True)


def _boxes(boxes: list[dict[str, Any]]) -> str:
    shown = []
    for box in boxes[:BOXES_SHOWN]:
        place = f"{','.join(f'{v:.0f}' for v in box['xyxy'])} ({box['score']:.2f}) {printable(box.get('label', ''))}"
        shown.append(place.rstrip() + (f" #{box['track']}" if "track" in box else ""))
    return "  ".join([f"{len(boxes):>5}", *shown, *["..."] * (len(boxes) > BOXES_SHOWN)])


def _cell(value: object) -> object:
    """Return a value for a CSV cell. An apostrophe goes before text that a spreadsheet would run as a formula.

    Japanese and Chinese spreadsheets also run the full-width forms of the signs.
    """
    if not isinstance(value, str):
        return value
    return "'" * unicodedata.normalize("NFKC", value).lstrip().startswith(FORMULA_STARTS) + printable(value)
