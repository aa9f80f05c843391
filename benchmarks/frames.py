"""Large frames with a few small objects, composed from photographs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from popout.io.images import read_image

SIZE, OBJECT = (4000, 3000), 30  # A frame's width and height, and an object's side, in pixels.


def mosaic(photographs: Sequence[Path], across: int, random: np.random.Generator) -> Image.Image:
    """Return a frame that is a grid of `across` x `across` random photographs."""
    frame, (width, height) = Image.new("RGB", SIZE), (length // across for length in SIZE)
    for place, chosen in enumerate(random.choice(len(photographs), across**2)):
        photograph = read_image(photographs[int(chosen)]).rgb.resize((width, height))
        frame.paste(photograph, (place % across * width, place // across * height))
    return frame


def scatter(frame: Image.Image, cut_out: Image.Image, count: int, random: np.random.Generator) -> np.ndarray:
    """Paste `count` round copies of `cut_out`, each turned and sized a little. Return their xyxy (count, 4)."""
    boxes = []
    for _ in range(count):
        side = OBJECT + int(random.integers(-4, 5))
        outline = Image.new("L", (side, side))
        ImageDraw.Draw(outline).ellipse((0, 0, side - 1, side - 1), 255)
        x, y = (int(random.integers(length - side)) for length in frame.size)
        frame.paste(cut_out.rotate(random.uniform(-20, 20)).resize(outline.size), (x, y), outline)
        boxes.append((x, y, x + side, y + side))
    return np.array(boxes)
