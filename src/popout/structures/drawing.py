"""Drawing results on images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from popout.structures.boxes import Boxes, area, intersection
from popout.structures.masks import Masks

GLOW, SHADE = np.array([255, 170, 0], np.float32), (0, 0, 0)
MAX_HIDDEN = 0.1  # A tag may cover up to this share of a box.
MAX_TAGS = 30  # More tags than this would fill the picture.
MAX_NAME = 30  # Characters of a class's name that a tag shows.


def shrunk(image: Image.Image, side: int) -> Image.Image:
    """Return a copy of the image whose longer side is at most `side` pixels."""
    scale = min(1, side / max(image.size))
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), reducing_gap=2.0)


def class_colour(label: int) -> tuple[int, ...]:
    """Return a bright RGB colour for a class. Hues step by the golden angle, so the first few lie far apart."""
    return ImageColor.getrgb(f"hsv({(138 + 137.5 * label) % 360}, {(65, 35, 95)[label // 5 % 3]}%, 100%)")


def draw_result(
    image: Image.Image,
    saliency: np.ndarray,
    boxes: Boxes,
    point: tuple[float, float] | None,
    names: Sequence[str] = (),
    masks: Masks | None = None,
    tracks: np.ndarray | None = None,
) -> Image.Image:
    """Draw a saliency map (H, W), boxes, a point and mask outlines on a copy of the image, dimming what is not salient.

    `boxes` and `point` are in this image's pixels. `masks` may belong to the same image at another size.
    """
    weight = saliency[..., None]
    canvas = Image.fromarray((np.asarray(image) * (0.55 + 0.35 * weight) + 0.1 * GLOW * weight).astype(np.uint8))
    draw_boxes(canvas, boxes, names, masks, tracks)
    if point:
        line = _line_width(image)
        ImageDraw.Draw(canvas).circle(point, 1.5 * line, fill="white", outline=SHADE, width=line // 2)
    return canvas


def draw_boxes(
    image: Image.Image, boxes: Boxes, names: Sequence[str], masks: Masks | None, tracks: np.ndarray | None
) -> None:
    """Draw boxes, their tags and any masks' outlines on the image itself, coloured by track or else by class."""
    pen, line = ImageDraw.Draw(image, "RGBA"), _line_width(image)
    colours = [class_colour(number) for number in (boxes.labels if tracks is None else tracks)]
    for i in reversed(range(len(boxes))):
        colour, xyxy = colours[i], boxes.xyxy[i]
        width = int(np.clip(min(xyxy[2:] - xyxy[:2]) // 20, 1, line))
        # The frame lies outside the box, and is fainter where there is an outline to look at.
        frame = xyxy + np.array([-width, -width, width - 1, width - 1])
        pen.rectangle(frame.tolist(), outline=(*colour, 150 if masks else 255), width=width)
        if masks:
            for outline in masks.outlines(i):
                points = (np.vstack([outline, outline[:1]]) * np.divide(image.size, masks.size) - 0.5).round()
                pen.line(points.ravel().tolist(), colour, width)
    texts = [f"{score:.2f}" for score in boxes.scores] if tracks is None else [f"#{track}" for track in tracks]
    _draw_tags(pen, image, boxes, names, texts, colours)


def _line_width(image: Image.Image) -> int:
    return max(2, round(max(image.size) / 400))


def _draw_tags(
    pen: ImageDraw.ImageDraw,
    image: Image.Image,
    boxes: Boxes,
    names: Sequence[str],
    texts: list[str],
    colours: list[tuple[int, ...]],
) -> None:
    """Write each box's class and text beside it, best first, wherever that hides no other tag and no small object.

    In a crowd that leaves most boxes to their colour, but every class is named once, where its tag hides least.
    """
    size, text_size = image.size, max(11, 5 * _line_width(image))
    font, height = ImageFont.load_default(text_size), round(1.3 * text_size)
    if names:
        texts = [f"{' '.join(names[i].split())[:MAX_NAME]} {text}" for i, text in zip(boxes.labels, texts, strict=True)]
    places = [
        _tag_places(xyxy, font.getlength(text) + 4, height, size) for xyxy, text in zip(boxes.xyxy, texts, strict=True)
    ]
    tags: dict[int, np.ndarray] = {}

    def hidden(i: int) -> np.ndarray:
        """Return how much each of a tag's places hides, as the sum of the covered shares of boxes and tags."""
        shares = intersection(places[i], boxes.xyxy) / area(boxes.xyxy).clip(min=1)
        on_tags = intersection(places[i], np.reshape(list(tags.values()), (-1, 4))) > 0
        return (shares * (shares > MAX_HIDDEN)).sum(1) + len(boxes) * on_tags.sum(1)

    for label in np.unique(boxes.labels) if names else []:
        best = min(np.flatnonzero(boxes.labels == label).tolist(), key=lambda i: hidden(i).min())
        tags[best] = places[best][hidden(best).argmin()]
    for i in range(len(boxes)):
        if i not in tags and len(tags) < MAX_TAGS and (costs := hidden(i)).min() == 0:
            tags[i] = places[i][costs.argmin()]
    for i, (x0, y0, x1, y1) in tags.items():
        pen.rectangle((x0, y0, x1 - 1, y1 - 1), (*colours[i], 220))
        pen.text((x0 + 2, (y0 + y1) / 2), texts[i], SHADE, font, "lm")


def _tag_places(xyxy: np.ndarray, width: float, height: float, size: tuple[int, int]) -> np.ndarray:
    """Return the xyxy (7, 4) where a tag can touch its box: above it, below it, inside it, and on either side."""
    x0, y0, x1, y1 = xyxy
    corners = [(x, y) for y in (y0 - height, y1) for x in (x0, x1 - width)] + [(x, y0) for x in (x0, x1, x0 - width)]
    starts = np.minimum(corners, np.subtract(size, (width, height))).clip(min=0).round()
    return np.hstack([starts, starts + np.array([width, height])])


def captioned(image: Image.Image, text: str) -> Image.Image:
    """Return the image under a strip of text."""
    size = max(12, image.width // 28)
    canvas = Image.new("RGB", (max(image.width, 120), image.height + 2 * size), SHADE)
    canvas.paste(image, (0, 2 * size))
    ImageDraw.Draw(canvas).text((size // 2, size // 3), text, "white", ImageFont.load_default(size))
    return canvas
