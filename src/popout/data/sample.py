"""The built-in data set: cut-outs from the free photographs that scikit-image ships, pasted on its textures.

It is written in VOC's layout, with masks. It shows that the pipeline runs; its metrics say little about real images.
"""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from skimage import data

from popout.structures.boxes import intersection

SIZE = (400, 300)
TEXTURES = ("brick", "grass", "gravel")
# Each class's photograph, and the boxes whose ellipses are cut from it. Masks number the classes in this order.
CUT_OUTS = {
    "cat": ("chelsea", [(60, 10, 390, 298)]),
    "coin": ("coins", [(306, 16, 364, 72), (246, 96, 295, 144), (316, 157, 378, 217), (19, 234, 74, 288)]),
    "cup": ("coffee", [(168, 16, 412, 300)]),
    "face": ("astronaut", [(150, 15, 300, 190)]),
}


def write_sample(folder: Path, count: int) -> None:
    """Write `count` labelled images into `folder`, a quarter of them for validation. Each run gives the same."""
    names = {*TEXTURES, *(photograph for photograph, _ in CUT_OUTS.values())}
    photographs = {name: Image.fromarray(getattr(data, name)()).convert("RGB") for name in names}
    for part in ("JPEGImages", "Annotations", "SegmentationClass", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    stems = [f"{number:04}" for number in range(count)]
    for number, stem in enumerate(stems):
        image, mask, annotation = _compose(photographs, np.random.default_rng(number))
        image.save(folder / "JPEGImages" / f"{stem}.jpg", quality=90)
        mask.save(folder / "SegmentationClass" / f"{stem}.png")
        ElementTree(annotation).write(folder / "Annotations" / f"{stem}.xml")
    for split, members in (("val", stems[::4]), ("train", [stem for i, stem in enumerate(stems) if i % 4])):
        (folder / "ImageSets/Main" / f"{split}.txt").write_text("\n".join(members) + "\n")


def _compose(
    photographs: dict[str, Image.Image], random: np.random.Generator
) -> tuple[Image.Image, Image.Image, Element]:
    texture = ImageOps.fit(photographs[random.choice(TEXTURES)], SIZE, bleed=0.3 * random.random())
    dark, light = (tuple(random.integers(low, low + 70, 3).tolist()) for low in (20, 150))
    image, mask = ImageOps.colorize(texture.convert("L"), dark, light), Image.new("L", SIZE)
    annotation, taken = Element("annotation"), np.zeros((0, 4))
    for _ in range(random.integers(1, 5)):
        number = int(random.integers(len(CUT_OUTS)))
        label, (photograph, boxes) = list(CUT_OUTS.items())[number]
        piece = _vary(photographs[photograph].crop(boxes[random.integers(len(boxes))]), random)
        x, y = (int(random.integers(room - side)) for room, side in zip(SIZE, piece.size, strict=True))
        box = np.array([[x, y, x + piece.width, y + piece.height]])
        if intersection(box, taken).any():
            continue
        taken = np.vstack([taken, box])
        image.paste(piece, (x, y), piece)
        mask.paste(number + 1, (x, y), piece.getchannel("A").point(lambda value: 255 * (value > 127)))
        node = SubElement(annotation, "object")
        SubElement(node, "name").text = label
        corners = SubElement(node, "bndbox")
        for corner, value in zip(("xmin", "ymin", "xmax", "ymax"), box[0] + (1, 1, 0, 0), strict=True):
            SubElement(corners, corner).text = str(value)
    return image, mask, annotation


def _vary(piece: Image.Image, random: np.random.Generator) -> Image.Image:
    side = int(random.integers(60, 170))
    piece = ImageEnhance.Brightness(ImageOps.contain(piece, (side, side))).enhance(random.uniform(0.8, 1.2))
    outline = Image.new("L", piece.size)
    ImageDraw.Draw(outline).ellipse((1, 1, piece.width - 2, piece.height - 2), 255)
    piece.putalpha(outline.filter(ImageFilter.GaussianBlur(0.7)))
    piece = ImageOps.mirror(piece) if random.random() < 0.5 else piece
    piece = piece.rotate(random.uniform(-25, 25), Image.Resampling.BICUBIC, expand=True)
    return piece.crop(piece.getbbox())
