"""The review page: one HTML file with its data inside, which works from disk."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from popout.annotation.corrections import Correction
from popout.io.exports.export import Label, LabelledImage

PAGE = "review.html"
MIN_SCORE = 0.1  # The page asks about boxes down to this score, whatever the threshold.
DATA_START = '<script id="data" type="application/json">'


def write_page(
    folder: Path,
    home: Path,
    thumbnails: Path,
    images: Iterable[LabelledImage],
    names: list[str],
    threshold: float,
    applied: Sequence[Correction],
) -> None:
    """Write the page in `folder`, with links that work once it lies in `home`.

    `images` have their labels at any score. The browser forgets the corrections that are listed as `applied`.
    """
    parts = {name: Path(__file__).with_name(f"review.{name}").read_text("utf-8") for name in ("html", "css", "js")}
    before, after = parts["html"].replace("/*css*/", parts["css"]).replace("/*js*/", parts["js"]).split("/*data*/")
    numbers = {name: number for number, name in enumerate(names)}
    facts = {"names": names, "threshold": threshold, "thumbnails": _url(thumbnails, home)}
    with (folder / PAGE).open("w", encoding="utf-8") as page:
        page.write(f'{before}{{"facts": {_as_text(facts | {"applied": [*map(vars, applied)]})}, "images": [')
        for number, image in enumerate(images):
            boxes = [
                [*(round(v, 2) for v in label.xyxy), round(label.score, 4), numbers[label.name], label.confirmed]
                for label in image.above(min(threshold, MIN_SCORE)).labels
            ]
            row = [image.name, image.key, _url(image.path, home), *image.size, boxes]
            page.write("," * bool(number) + _as_text(row))
        page.write(f"]}}{after}")


def read_page(folder: Path) -> tuple[dict[str, Any], list[LabelledImage]]:
    """Return the settings and the images that `write_page` wrote. Both are empty if the page is missing or damaged."""
    try:
        data, _ = json.JSONDecoder().raw_decode((folder / PAGE).read_text("utf-8").partition(DATA_START)[2])
        facts, images = data["facts"], []
        for name, key, _, width, height, boxes in data["images"]:
            labels = [Label(facts["names"][n], tuple(box), score, None, sure) for *box, score, n, sure in boxes]
            images.append(LabelledImage(Path(name), name, key, (width, height), labels))
    except (OSError, ValueError, LookupError, TypeError):
        return {}, []
    return facts, images


def _url(path: Path, home: Path) -> str:
    """Return a link from a page in `home` to `path`. It is relative, except between two of Windows' drives."""
    if path.anchor != home.anchor:
        return path.as_uri()
    return "./" + quote(os.fsencode(Path(os.path.relpath(path, home)).as_posix()))


def _as_text(value: object) -> str:
    """Return JSON in which nothing can end the script element around it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
