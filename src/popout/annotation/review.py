"""The editor as one HTML file with its code and data inside. As `review.html`, it works from disk."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from popout.annotation.corrections import as_json
from popout.annotation.edits import Edits
from popout.annotation.naming import Naming
from popout.io.exports.export import Label, LabelledImage

PAGE = "review.html"
EDITOR = Path(__file__).with_name("editor")
MIN_SCORE = 0.05  # The page has suggestions down to this score, or to a class's threshold if that is lower.
DATA_START = '<script id="data" type="application/json">'


@dataclass(frozen=True)
class PageImage:
    """An image with its exported labels, and what the editor needs beside them."""

    image: LabelledImage
    suggestions: list[Label]
    oddness: Mapping[str, float]  # By the boxes' identities.


def page_parts(facts: Mapping[str, Any], rows: Iterable[list[Any]]) -> Iterator[str]:
    """Yield the text of the editor's page in pieces. `editor/types.d.ts` describes the `facts` and the images' rows."""
    # Browsers load no module from a file's neighbours, so an import map gives each one as a `data:` address.
    modules = {}
    for file in sorted(EDITOR.glob("*.js")):
        source = re.sub(r'(?<=from ")\./', "popout/", file.read_text("utf-8"))
        modules[f"popout/{file.name}"] = (
            f"data:text/javascript;charset=utf-8;base64,{b64encode(source.encode()).decode()}"
        )
    html, css = ((EDITOR / name).read_text("utf-8") for name in ("page.html", "page.css"))
    before, after = html.replace("/*css*/", css).replace('"modules"', json.dumps(modules)).split('"page data"')
    yield f'{before}{{"facts": {_as_text(facts)}, "images": ['
    yield from ("," * bool(number) + _as_text(row) for number, row in enumerate(rows))
    yield f"]}}{after}"


def page_facts(edits: Edits, naming: Naming, identity: str) -> dict[str, Any]:
    """Return the facts that the page needs with and without a server."""
    return {
        "identity": identity,
        "classes": naming.given,
        "names": naming.names,
        "threshold": naming.default_threshold,
        "applied": [as_json(edit) for edit in edits if edit.at],
        "given": [as_json(edit) for edit in edits if not edit.at],
    }


def box_row(box: Label, label: str, oddness: float | None = None) -> list[Any]:
    """Return a box as the page reads it. Its class goes by its `label`, which no later renaming changes."""
    return [*(round(value, 2) for value in box.xyxy), round(box.score, 4), label, box.confirmed, box.id, oddness]


def write_page(
    folder: Path, home: Path, thumbnails: Path, images: Iterable[PageImage], edits: Edits, naming: Naming, identity: str
) -> None:
    """Write `review.html` in `folder`, with links that work once it lies in `home`. `identity` is the job's."""

    def row(one: PageImage) -> list[Any]:
        image, edited = one.image, edits.boxes.get(one.image.key, {})
        lowest = lambda label: 0 if label.id in edited else min(MIN_SCORE, naming.threshold(label.name))  # noqa: E731
        labels = [label for label in image.labels if label.confirmed]
        labels += [label for label in one.suggestions if label.score >= lowest(label)]
        boxes = [box_row(label, naming.label_of(label.name), one.oddness.get(label.id)) for label in labels]
        return [image.name, image.key, _url(image.path, home), *image.size, boxes]

    facts = page_facts(edits, naming, identity) | {"thumbnails": _url(thumbnails, home)}
    with (folder / PAGE).open("w", encoding="utf-8") as page:
        page.writelines(page_parts(facts, map(row, images)))


def read_page(folder: Path) -> tuple[dict[str, Any], list[LabelledImage]]:
    """Return the facts and the images that `write_page` wrote. Both are empty if the page is missing or damaged."""
    try:
        data, _ = json.JSONDecoder().raw_decode((folder / PAGE).read_text("utf-8").partition(DATA_START)[2])
        facts, images = data["facts"], []
        for name, key, _, width, height, boxes in data["images"]:
            labels = [_label(box, facts["names"]) for box in boxes]
            images.append(LabelledImage(Path(name), name, key, (width, height), labels))
    except OSError, ValueError, LookupError, TypeError:
        return {}, []
    return facts, images


def _label(row: list[Any], names: list[str]) -> Label:
    """Read a box. The page of release 0.2.0 gives its class as an index into `names`, and gives it no identity."""
    x0, y0, x1, y1, score, label, confirmed, *rest = row
    return Label(label if rest else names[label], (x0, y0, x1, y1), score, None, confirmed, *rest[:1])


def _url(path: Path, home: Path) -> str:
    """Return a link from a page in `home` to `path`. It is relative, except between two of Windows' drives."""
    if path.anchor != home.anchor:
        return path.as_uri()
    return "./" + quote(os.fsencode(Path(os.path.relpath(path, home)).as_posix()))


def _as_text(value: object) -> str:
    """Return JSON in which nothing can end the script element around it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
