"""The views that the head is trained on: random windows of the labelled images, encoded once, with their targets."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch import Tensor

from popout.config import ClosedSetConfig
from popout.inference.closed_set.head_search import head_inputs, head_tiling
from popout.inference.top_down.search import Searcher
from popout.inference.top_down.view_search import Views
from popout.inference.views import PatchScene, View
from popout.io.images import read_image
from popout.store.cache import Store
from popout.store.tensors import TensorStore
from popout.structures.boxes import side
from popout.structures.raster import BACKDROP, Raster
from popout.structures.tiles import plan_levels
from popout.training.box_losses import Truth, assign
from popout.training.closed_set.images import LabelledImage, count_boxes
from popout.training.closed_set.orientation import Turns, harmless_turns

# The zoom gives the median object this many cells across, and those at SMALL_QUANTILE that many.
MEDIAN_CELLS, SMALL_CELLS, SMALL_QUANTILE = 2.5, 1.25, 0.15
FINER_LEVEL_ODDS = 3  # Each level of tiles gets this many times as many views as the next coarser one.
LOG_SCALES = (-0.3, 0.2)  # The range of a window's side, as a logarithm, against the tile that it imitates.
LOG_ENHANCEMENT = 0.2  # Likewise the largest change in brightness, contrast and saturation.
ON_OBJECT, MIRRORED, ROTATED = 0.85, 0.5, 0.3  # Shares of the views.
MAX_SIDE = 1024  # Pixels along a window's longer side before it is augmented, which is more than the encoder reads.

Draw = tuple[LabelledImage, int]  # An image, and the seed of one of its views.


@dataclass(frozen=True)
class TrainingView:
    """One view of N cells, or with one more dimension in front, a batch. The first three are from `head_inputs`."""

    cells: Tensor
    maps: Tensor
    pixels: Tensor
    xyxy: Tensor  # (1, N, 4). This and the next two are as in `Assignment`.
    weights: Tensor
    ignored: Tensor
    labels: Tensor  # (N,), the class of the instance that each cell lies in.


def plan_zoom(images: Sequence[LabelledImage]) -> ClosedSetConfig:
    """Return a configuration whose zoom suits the sizes of the labelled objects."""
    sides = [side((0, 0, *image.size)) for image in images]
    pairs = zip(images, sides, strict=True)
    shares = [side(i.xyxy) / whole for image, whole in pairs for i in image.instances if not i.difficult]
    median, small = np.quantile(shares, [0.5, SMALL_QUANTILE]).tolist()
    return ClosedSetConfig(min(median / MEDIAN_CELLS, small / SMALL_CELLS), max(sides))


def draws(images: Sequence[LabelledImage], count: int, random: np.random.Generator) -> list[Draw]:
    """Draw `count` views, going round the images in a new order each time.

    Only a completely labelled image shows what is background, so if those are few they come round more often. Images
    without objects get at most as many views as the others.
    """
    complete, partial = ([image for image in images if image.complete == wanted] for wanted in (True, False))
    weights = np.array([max(1, len(partial) / max(1, len(complete))) if i.complete else 1 for i in images], float)
    if (empty := np.array([not image.counts for image in images])).any() and not empty.all():
        weights[empty] *= min(1, weights[~empty].sum() / weights[empty].sum())
    # Systematic sampling gives each image its fair number of views, to within one.
    chosen = np.searchsorted(weights.cumsum(), (np.arange(count) + random.random()) / count * weights.sum())
    return [(images[i], int(random.integers(2**31))) for i in random.permutation(chosen)]


class ViewMaker:
    """Turns draws into training views. It keeps them on disk, so that a run that resumes doesn't encode them again."""

    def __init__(
        self,
        images: Sequence[LabelledImage],
        names: list[str],
        config: ClosedSetConfig,
        searcher: Searcher,
        store: Store,
    ) -> None:
        self._numbers, self._config, self._searcher = {name: i for i, name in enumerate(names)}, config, searcher
        self._counts, self._cache = count_boxes(images), TensorStore(store, TrainingView, searcher.encoder.device)
        self._read, self.turns = lru_cache(1)(read_image), harmless_turns(images)

    def make(self, wanted: Sequence[Draw]) -> Iterator[tuple[Draw, TrainingView]]:
        """Yield each of the draws with its view, in an order that decodes each image once."""
        for draw in sorted(wanted, key=lambda draw: draw[0].key):
            if (view := self._cache.get(_key(draw))) is None:
                view = self._cache[_key(draw)] = self._encode(*draw)
            yield draw, view

    def discard(self, draw: Draw) -> None:
        """Delete a view that training has finished with from the disk."""
        self._cache.store.path(_key(draw)).unlink(missing_ok=True)

    @torch.no_grad()
    def _encode(self, image: LabelledImage, seed: int) -> TrainingView:
        random, encoder = np.random.default_rng(seed), self._searcher.encoder
        xyxy, window = np.reshape([i.xyxy for i in image.instances], (-1, 4)), self._window(image, random)
        x0, y0, x1, y1 = window.tolist()
        shares = View((x0, y0, x1, y1)).to_cells(xyxy, (1, 1))
        picture, shares = _augmented(_cut(self._read(image.path).rgb, window), shares, self.turns, random)
        scene = PatchScene(Raster(picture, None, str(image.path)), encoder)
        cells, maps, pixels = (part[0] for part in head_inputs(Views.of([(scene, scene.whole)]), self._searcher))
        shape, numbers = maps.shape[1:], [self._numbers.get(instance.label, 0) for instance in image.instances]
        difficult = torch.tensor([i.difficult for i in image.instances], dtype=torch.bool, device="cpu")
        truth = Truth(torch.from_numpy(shares * (shape[::-1] * 2)).float(), difficult.long() * 0, difficult)
        targets, weights, ignored, objects = assign(truth, 1, shape)
        labels, ignored = torch.tensor([*numbers, 0])[objects[0]], ignored if image.complete else weights == 0
        parts = cells, maps.half(), pixels, targets, weights, ignored, labels
        return TrainingView(*(part.to(encoder.device) for part in parts))

    def _window(self, image: LabelledImage, random: np.random.Generator) -> np.ndarray:
        """Return a window (4,) like one of the head's views. Most show an object, and favour those of rare classes."""
        size, cell = np.array(image.size), self._config.cell_share * side((0, 0, *image.size))
        levels = plan_levels(*image.size, cell, head_tiling(self._config, self._searcher.config))
        extents = [np.subtract(level[0][2:], level[0][:2]) for level in levels] + [size]
        odds = float(FINER_LEVEL_ODDS) ** -np.arange(len(extents))
        extent = (random.choice(extents, p=odds / odds.sum()) * np.exp(random.uniform(*LOG_SCALES))).clip(min=2)
        lowest, highest = -extent / 2, size - extent / 2
        objects = [instance for instance in image.instances if not instance.difficult]
        if objects and (random.random() < ON_OBJECT or not image.complete):
            odds = np.array([self._counts[instance.label] for instance in objects]) ** -0.5
            box = np.array(objects[random.choice(len(objects), p=odds / odds.sum())].xyxy)
            lowest, highest = box[2:] - extent, box[:2]
        corner = (lowest + random.random(2) * (highest - lowest)).clip(*np.sort([[0, 0], size - extent], 0))
        return np.r_[corner, corner + extent].round().astype(int)


def _key(draw: Draw) -> str:
    return hashlib.sha256(f"{draw[0].key} {draw[1]}".encode()).hexdigest()


def _cut(image: Image.Image, window: np.ndarray) -> Image.Image:
    """Return a window of the image, no larger than the encoder needs. Where it reaches outside, it is grey."""
    x0, y0, x1, y1 = window.tolist()
    picture = Image.new("RGB", (x1 - x0, y1 - y0), BACKDROP)
    picture.paste(image, (-x0, -y0))
    zoom = min(1, MAX_SIDE / max(picture.size))
    return picture.resize([max(1, round(zoom * n)) for n in picture.size], Image.Resampling.BILINEAR, reducing_gap=1)


def _augmented(
    picture: Image.Image, shares: np.ndarray, turns: Turns, random: np.random.Generator
) -> tuple[Image.Image, np.ndarray]:
    """Change a picture's light and orientation. Returns its boxes' `shares` (T, 4) too."""
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        picture = enhancer(picture).enhance(np.exp(random.uniform(-LOG_ENHANCEMENT, LOG_ENHANCEMENT)))
    mirrored, quarters = random.random() < MIRRORED, random.integers(1, 4) if random.random() < ROTATED else 0
    if mirrored and turns.mirror:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        shares = shares[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
    for _ in range(quarters * turns.rotate):
        picture = picture.transpose(Image.Transpose.ROTATE_90)
        shares = shares[:, [1, 2, 3, 0]] * (1, -1, 1, -1) + (0, 1, 0, 1)
    return picture, shares
