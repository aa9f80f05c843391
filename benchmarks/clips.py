"""Composed clips, in which a known number of objects enter, cross and leave."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data, filters, measure, segmentation

SIZE, OBJECTS = (640, 360), 20
SIDES = (52, 76)  # The range of an object's longer side, in pixels.
CROSSING_SECONDS = (2.5, 4.0)  # The range of the time that an object takes from one edge to the other.
SECONDS = 12


def coins() -> list[Image.Image]:
    """Return the 24 coins of scikit-image's photograph, cut out by a watershed, as RGBA images."""
    grey = data.coins()
    flooded = segmentation.watershed(filters.sobel(grey), (grey < 30) + 2 * (grey > 150))
    regions = measure.regionprops(measure.label(ndimage.binary_fill_holes(flooded == 2)))
    layers = [np.dstack([grey[r.slice]] * 3 + [255 * r.image]) for r in regions if r.area > 500]
    return [Image.fromarray(rgba.astype(np.uint8)) for rgba in layers]


def compose(
    cut_outs: Sequence[Image.Image], background: Image.Image, rate: int, seed: int
) -> Iterator[tuple[Image.Image, np.ndarray]]:
    """Yield each frame, with the xyxy (OBJECTS, 4) of what lies inside it of each object.

    Half of the objects come from the left and half from the right, each on its own slanted, swaying path and at its own
    speed. Later ones hide earlier ones where they cross.
    """
    random, (width, height), margin = np.random.default_rng(seed), SIZE, SIDES[1] / 2
    background, objects = background.convert("RGB").resize(SIZE), []
    for number in range(OBJECTS):
        cut_out = cut_outs[number % len(cut_outs)]
        scale = random.uniform(*SIDES) / max(cut_out.size)
        objects.append(cut_out.resize((round(scale * cut_out.width), round(scale * cut_out.height))))
    starts = np.sort(random.uniform(0, SECONDS - CROSSING_SECONDS[1], OBJECTS))
    durations, sways = random.uniform(*CROSSING_SECONDS, OBJECTS), random.uniform(-20, 20, OBJECTS)
    entries, exits = random.uniform(margin, height - margin, (2, OBJECTS))
    sizes = np.array([one.size for one in objects])
    for time in np.arange(SECONDS * rate) / rate:
        done = (time - starts) / durations
        x = -margin + (width + 2 * margin) * np.where(np.arange(OBJECTS) % 2, done, 1 - done)
        y = entries + (exits - entries) * done + sways * np.sin(2 * np.pi * done)
        frame, corners = background.copy(), (np.c_[x, y] - sizes / 2).round().astype(int)
        for one, corner in zip(objects, corners.tolist(), strict=True):
            frame.paste(one, corner, one)
        yield frame, np.c_[corners, corners + sizes].clip(0, SIZE * 2)
