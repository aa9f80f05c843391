"""Drawing results on images."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from popout.structures.boxes import Boxes

GLOW, INK, SHADE = np.array([255, 170, 0], np.float32), (60, 255, 120), (0, 0, 0)


def shrunk(image: Image.Image, side: int) -> Image.Image:
    """Return a copy of the image whose longer side is at most `side` pixels."""
    scale = min(1, side / max(image.size))
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), reducing_gap=2.0)


def draw_result(
    image: Image.Image, saliency: np.ndarray, boxes: Boxes, point: tuple[float, float] | None
) -> Image.Image:
    """Draw a saliency map (H, W), scored boxes and a point on a copy of the image. What is not salient is dimmed."""
    weight = saliency[..., None]
    canvas = Image.fromarray((np.asarray(image) * (0.45 + 0.35 * weight) + 0.2 * GLOW * weight).astype(np.uint8))
    pen, line = ImageDraw.Draw(canvas), max(2, round(max(image.size) / 300))
    for xyxy, score in boxes[::-1]:
        pen.rectangle(xyxy.tolist(), outline=INK, width=line)
        size = min(7 * line, max(9, int(xyxy[2] - xyxy[0]) // 3))
        _write(pen, (xyxy[0] + line, xyxy[1] + line), f"{score:.2f}", size)
    if point:
        pen.circle(point, 2 * line, fill="white", outline=SHADE, width=line // 2)
    return canvas


def captioned(image: Image.Image, text: str) -> Image.Image:
    """Return the image under a strip of text."""
    size = max(12, image.width // 28)
    canvas = Image.new("RGB", (max(image.width, 120), image.height + 2 * size), SHADE)
    canvas.paste(image, (0, 2 * size))
    _write(ImageDraw.Draw(canvas), (size // 2, size // 3), text, size, (255, 255, 255))
    return canvas


def _write(
    pen: ImageDraw.ImageDraw, corner: tuple[float, float], text: str, size: int, colour: tuple[int, int, int] = INK
) -> None:
    pen.text(corner, text, colour, ImageFont.load_default(size), stroke_width=max(1, size // 10), stroke_fill=SHADE)
