"""Results as a table or as lines of JSON. File names are users' text, so control characters in them are escaped."""

import json
from typing import Any

from popout.io.terminal import printable

BOXES_SHOWN = 3


class Report:
    """Prints each result as it comes, so that a long job can be read, piped or stopped at any time."""

    def __init__(self, names: list[str], as_json: bool) -> None:
        self._width = min(60, max(len("image"), *(len(printable(name)) for name in names)))
        self._as_json, self._started = as_json, False

    def add(self, result: dict[str, Any]) -> None:
        """Print one image's result, given as the fields that `--json` prints."""
        if self._as_json:
            print(json.dumps(result), flush=True)
            return
        if not self._started:
            self._row("image", "score", "boxes  x0,y0,x1,y1 (score)" if "boxes" in result else "same class")
            self._started = True
        detail = _boxes(result["boxes"]) if "boxes" in result else "yes" if result["score"] >= 0.5 else "no"
        self._row(printable(result["image"]), f"{result['score']:.2f}", detail)

    def _row(self, name: str, score: str, detail: str) -> None:
        print(f"{name:<{self._width}}  {score:>5}  {detail}", flush=True)


def _boxes(boxes: list[dict[str, Any]]) -> str:
    shown = [f"{','.join(f'{v:.0f}' for v in box['xyxy'])} ({box['score']:.2f})" for box in boxes[:BOXES_SHOWN]]
    return "  ".join([f"{len(boxes):>5}", *shown, *["..."] * (len(boxes) > BOXES_SHOWN)])
