"""Results as a table, as lines of JSON or as CSV. Names are users' text, so control characters in them are escaped."""

import csv
import json
import sys
from typing import Any

from popout.io.terminal import printable

BOXES_SHOWN = 3
CSV_HEADER = "image,label,score,xmin,ymin,xmax,ymax"
FORMULA_STARTS = ("=", "+", "-", "@")


class Report:
    """Prints each result as it comes, so that a long job can be read, piped or stopped at any time."""

    def __init__(self, names: list[str], as_json: bool, as_csv: bool) -> None:
        self._width = min(60, max(len("image"), *(len(printable(name)) for name in names)))
        self._as_json, self._as_csv, self._started = as_json, as_csv, False

    def add(self, result: dict[str, Any]) -> None:
        """Print one image's result, given as the fields that `--json` prints."""
        if self._as_json:
            print(json.dumps(result), flush=True)
        elif self._as_csv:
            self._add_to_csv(result)
        else:
            self._add_to_table(result)
        self._started = True

    def _add_to_csv(self, result: dict[str, Any]) -> None:
        if not self._started:
            print(CSV_HEADER)
        # All text is quoted, since some spreadsheets split rows at semicolons too.
        csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
            [_cell(result["image"]), _cell(box["label"]), box["score"], *box["xyxy"]] for box in result["boxes"]
        )
        sys.stdout.flush()

    def _add_to_table(self, result: dict[str, Any]) -> None:
        if not self._started:
            self._row("image", "score", "boxes  x0,y0,x1,y1 (score)" if "boxes" in result else "same class")
        detail = _boxes(result["boxes"]) if "boxes" in result else "yes" if result["score"] >= 0.5 else "no"
        self._row(printable(result["image"]), f"{result['score']:.2f}", detail)

    def _row(self, name: str, score: str, detail: str) -> None:
        print(f"{name:<{self._width}}  {score:>5}  {detail}", flush=True)


def _boxes(boxes: list[dict[str, Any]]) -> str:
    shown = [
        f"{','.join(f'{v:.0f}' for v in box['xyxy'])} ({box['score']:.2f}) {printable(box.get('label', ''))}".rstrip()
        for box in boxes[:BOXES_SHOWN]
    ]
    return "  ".join([f"{len(boxes):>5}", *shown, *["..."] * (len(boxes) > BOXES_SHOWN)])


def _cell(text: str) -> str:
    """Return text for a CSV cell. An apostrophe goes before what a spreadsheet would run as a formula."""
    return "'" * text.lstrip().startswith(FORMULA_STARTS) + printable(text)
