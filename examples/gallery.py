"""The bundled model's answers on free photographs that scikit-image ships: python -m examples.gallery OUT"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps
from skimage import data

import popout
from popout.structures.drawing import captioned

PANEL = (480, 360)


def draw_gallery(out: Path) -> None:
    """Draw the bundled model's predictions on scikit-image's photographs, into the folder `out`."""
    model = popout.load()
    photographs = (data.coins(), data.coffee(), data.astronaut(), data.chelsea(), data.rocket())
    coins, coffee, astronaut, cat, launch = (Image.fromarray(pixels).convert("RGB") for pixels in photographs)
    coin_box, rocket = (181, 104, 228, 146), launch.crop((300, 120, 345, 410))
    coin = model.concept([(coins, coin_box)])
    answers = {
        "coins": ("find: one coin marked, in blue", _marked(model.find(coins, coin).draw(), coin_box)),
        "not_here": ("find: no such coin here", model.find(cat, coin).draw()),
        "rocket": (
            "find: a rocket, like the one in the inset",
            _with_inset(model.find(astronaut, model.concept([rocket])).draw(), rocket),
        ),
        "discover": ("discover: no examples at all", model.discover(coffee).draw()),
    }
    out.mkdir(parents=True, exist_ok=True)
    panels = [captioned(ImageOps.pad(picture, PANEL), title) for title, picture in answers.values()]
    sheet = Image.new("RGB", (2 * panels[0].width + 8, 2 * panels[0].height + 8))
    for i, (name, panel) in enumerate(zip(answers, panels, strict=True)):
        panel.save(out / f"{name}.png")
        sheet.paste(panel, (i % 2 * (panel.width + 8), i // 2 * (panel.height + 8)))
    sheet.save(out / "gallery.jpg", quality=88)


def _marked(picture: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    ImageDraw.Draw(picture).rectangle(box, outline=(60, 140, 255), width=3)
    return picture


def _with_inset(picture: Image.Image, exemplar: Image.Image) -> Image.Image:
    inset = ImageOps.expand(ImageOps.contain(exemplar, (220, 220)), 3, (60, 140, 255))
    picture.paste(inset, (0, 0))
    return picture


if __name__ == "__main__":
    draw_gallery(Path(sys.argv[1]))
