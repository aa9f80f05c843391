"""Writing the review page: one file, with its data inside, that works from disk."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from popout.annotation.corrections import Correction
from popout.io.exports.export import LabelledImage

PAGE = "review.html"
LEAST_SHOWN = 0.1  # boxes down to this score are asked about, whatever the threshold


def write_page(
    staged: Path,
    out: Path,
    images: Iterable[LabelledImage],
    names: list[str],
    threshold: float,
    applied: Sequence[Correction],
) -> None:
    """`images` have their labels at any score."""
    parts = {name: Path(__file__).with_name(f"review.{name}").read_text("utf-8") for name in ("html", "css", "js")}
    before, after = parts["html"].replace("/*css*/", parts["css"]).replace("/*js*/", parts["js"]).split("/*data*/")
    numbers = {name: number for number, name in enumerate(names)}
    with (staged / PAGE).open("w", encoding="utf-8") as page:
        facts = {"names": names, "threshold": threshold, "applied": [vars(answer) for answer in applied]}
        page.write(f'{before}{{"facts": {_as_text(facts)}, "images": [')
        for number, image in enumerate(images):
            boxes = [
                [
                    *(round(value, 2) for value in label.xyxy),
                    round(label.score, 4),
                    numbers[label.name],
                    label.confirmed,
                ]
                for label in image.labels
                if label.score >= min(threshold, LEAST_SHOWN)
            ]
            original = "./" + quote(os.fsencode(os.path.relpath(image.path, out)))
            page.write("," * bool(number) + _as_text([image.name, image.key, original, *image.size, boxes]))
        page.write(f"]}}{after}")


def _as_text(value: object) -> str:
    """JSON in which nothing can end the script element around it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
