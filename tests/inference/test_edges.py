import numpy as np
from PIL import Image, ImageDraw

from popout.config import EdgeConfig
from popout.inference.edges import Edges, stretch


def test_a_map_follows_the_outline_better_than_its_grid():
    outline = Image.new("L", (280, 210))
    ImageDraw.Draw(outline).polygon([(30, 30), (250, 60), (140, 100), (230, 190), (50, 160)], 255)
    true = np.asarray(outline) > 0
    cells = true.reshape(7, 30, 10, 28).mean((1, 3)).astype(np.float32)
    followed = Edges(outline.convert("RGB"), (0, 0, 280, 210), cells.shape, EdgeConfig()).follow(cells, 1, 280, 210)
    assert followed.dtype == np.float32
    assert np.abs(followed - true).mean() < 0.75 * np.abs(stretch(cells, 280, 210) - true).mean()
