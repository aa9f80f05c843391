"""The gallery of a search's hits: one HTML file with its pictures inside, which needs no server and no network."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from PIL import Image, ImageDraw

from popout.errors import InputError
from popout.io.terminal import printable
from popout.retrieval.regions import cut_out
from popout.structures.boxes import side
from popout.structures.concept import Concept
from popout.structures.drawing import class_colour, shrunk
from popout.structures.result import Result
from popout.structures.saving import write_atomically

PAGE = "index.html"
MARK = '<meta name="generator" content="popout search">'  # A page without it is the user's, and is never replaced.
PICTURE_SIDE, DETAIL_SIDE = 640, 160  # Pixels along the longer side of a hit, and of an exemplar or a close-up.
SMALL_SHARE = 0.12  # The best box gets a close-up if its side is under this share of its image's.


def check_gallery_folder(out: Path) -> None:
    """Raise `InputError` if the gallery would replace a file that popout didn't write."""
    if out.is_file():
        raise InputError(f"{out} is a file; the gallery needs a folder")
    if (out / PAGE).exists() and MARK.encode() not in (out / PAGE).read_bytes():
        raise InputError(f"{out / PAGE} is not a gallery of popout's, and would be replaced; give another folder")


def write_gallery(out: Path, concept: Concept, hits: Sequence[tuple[Path, Result]]) -> None:
    """Write `out/index.html`, which shows the exemplars and then each hit with its boxes."""
    exemplars = [
        f'<img class="{role}" title="{role}" alt="{role}" src="{_embedded(shrunk(one.crop.rgb, DETAIL_SIDE))}">'
        for role, some in (("exemplar", concept.like), ("counter-example", concept.unlike))
        for one in some
    ]
    page = Template(Path(__file__).with_name("gallery.html").read_text("utf-8")).substitute(
        mark=MARK,
        title=escape(printable(f"Best matches for {concept.name}" if concept.name else "Best matches")),
        exemplars="".join(exemplars),
        hits="\n".join(_card(rank, path, result) for rank, (path, result) in enumerate(hits, 1)),
    )
    write_atomically(out / PAGE, page.encode(errors="backslashreplace"))


def _card(rank: int, path: Path, result: Result) -> str:
    picture, count, detail = shrunk(result.raster.preview, PICTURE_SIDE), len(result.boxes), ""
    pen, zoom = ImageDraw.Draw(picture), picture.width / result.raster.size[0]
    for x0, y0, x1, y1 in result.boxes.xyxy * zoom:
        pen.rectangle((x0 - 4, y0 - 4, x1 + 3, y1 + 3), outline="black", width=5)
        pen.rectangle((x0 - 3, y0 - 3, x1 + 2, y1 + 2), outline=class_colour(0), width=3)
    if count and (length := side(tuple(result.boxes.xyxy[0]))) < SMALL_SHARE * side((0, 0, *result.raster.size)):
        x, y = result.boxes.xyxy[0].reshape(2, 2).mean(0).tolist()
        window = int(x - length), int(y - length), int(x + length) + 1, int(y + length) + 1
        close_up = shrunk(next(cut_out(result.raster, [window])).rgb, DETAIL_SIDE)
        detail = f'<img class="detail" alt="The best box, enlarged" src="{_embedded(close_up)}">'
    moment = "" if result.time is None else f", frame {result.frame} at {result.time:.2f} s"
    link = path.absolute().as_uri() + ("" if result.time is None else f"#t={result.time:.3f}")
    return (
        f'<figure class="{"hit" if result.score >= 0.5 else "unlikely"}"><a href="{escape(link)}">'
        f'<img alt="Match {rank}" src="{_embedded(picture)}">{detail}</a><figcaption><b>{rank}</b> '
        f"score {result.score:.2f}, {count} box{'es' * (count != 1)}{moment}"
        f"<span>{escape(printable(path))}</span></figcaption></figure>"
    )


def _embedded(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
