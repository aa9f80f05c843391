"""Answers and errors as the terminal shows them. Names are users' text, so none is ever read as markup or control."""

import json
from typing import Any

from popout.io.terminal import printable

BOXES_SHOWN = 3


class Report:
    """Prints each answer as it comes, so that a long job can be read, piped or stopped at any time."""

    def __init__(self, names: list[str], as_json: bool) -> None:
        self._width = min(60, max(len("image"), *(len(printable(name)) for name in names)))
        self._as_json, self._started = as_json, False

    def add(self, answer: dict[str, Any]) -> None:
        if self._as_json:
            print(json.dumps(answer), flush=True)
            return
        if not self._started:
            self._row("image", "score", "boxes  x0,y0,x1,y1 (score)" if "boxes" in answer else "same kind")
            self._started = True
        detail = _boxes(answer["boxes"]) if "boxes" in answer else "yes" if answer["score"] >= 0.5 else "no"
        self._row(printable(answer["image"]), f"{answer['score']:.2f}", detail)

    def _row(self, name: str, score: str, detail: str) -> None:
        print(f"{name:<{self._width}}  {score:>5}  {detail}", flush=True)


def _boxes(boxes: list[dict[str, Any]]) -> str:
    shown = [f"{','.join(f'{v:.0f}' for v in box['xyxy'])} ({box['score']:.2f})" for box in boxes[:BOXES_SHOWN]]
    return "  ".join([f"{len(boxes):>5}", *shown, *["..."] * (len(boxes) > BOXES_SHOWN)])
