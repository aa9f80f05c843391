"""Instance masks that take little memory, however large the image is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from popout.structures.polygons import bridged, trace

TRACE_SIDE = 1024  # A mask is traced on at most this many pixels along each side, which is finer than any grid.


@dataclass(frozen=True, eq=False)
class Masks:
    """N instance masks, each kept as a small grid of probabilities over its own window. They slice like `Boxes`.

    A mask is the pixels of its box whose probability is a half or more. It never reaches outside the box, and is never
    empty: where no pixel is that likely, it is those that are at least half as likely as the best.
    """

    grids: Sequence[np.ndarray]  # Each is (rows, columns) uint8, in which 255 is a probability of 1.
    windows: np.ndarray  # (N, 4), the xyxy that each grid covers, in pixels. It may reach outside the box or the image.
    xyxy: np.ndarray  # (N, 4), the box that each mask is cut to, in pixels.
    size: tuple[int, int]  # The image's width and height.

    def __len__(self) -> int:
        return len(self.grids)

    def __getitem__(self, index: int | slice | np.ndarray | list[int]) -> Masks:
        chosen = np.arange(len(self))[index].reshape(-1)
        return Masks([self.grids[i] for i in chosen.tolist()], self.windows[chosen], self.xyxy[chosen], self.size)

    @classmethod
    def of(cls, probabilities: Sequence[np.ndarray], windows: object, xyxy: object, size: tuple[int, int]) -> Masks:
        """Make masks from grids of probabilities from 0 to 1, and any sequences of windows and boxes."""
        grids = [np.rint(255.0 * grid).astype(np.uint8) for grid in probabilities]
        return cls(grids, np.asarray(windows, float).reshape(-1, 4), np.asarray(xyxy, float).reshape(-1, 4), size)

    @classmethod
    def join(cls, parts: Sequence[Masks]) -> Masks:
        """Concatenate one or more sets of masks of one image."""
        windows, xyxy = np.concatenate([p.windows for p in parts]), np.concatenate([p.xyxy for p in parts])
        return cls([grid for part in parts for grid in part.grids], windows, xyxy, parts[0].size)

    def within(self, xyxy: np.ndarray) -> Masks:
        """Return the same masks, cut to other boxes (N, 4)."""
        return replace(self, xyxy=xyxy)

    def crop(self, index: int) -> tuple[np.ndarray, tuple[int, int, int, int]]:
        """Return one mask at full resolution as (h, w) bool, and the xyxy of whole pixels that this array covers."""
        x0, y0, x1, y1 = box = _whole_pixels(self.xyxy[index], self.size)
        return _binary(self.sample(index, box, x1 - x0, y1 - y0)), box

    def full(self) -> np.ndarray:
        """Return all the masks at the image's size, as (N, H, W) bool."""
        masks = np.zeros((len(self), self.size[1], self.size[0]), bool)
        for index, mask in enumerate(masks):
            cropped, (x0, y0, x1, y1) = self.crop(index)
            mask[y0:y1, x0:x1] = cropped
        return masks

    def paint(self, scores: np.ndarray, width: int, height: int) -> np.ndarray:
        """Return a map (height, width) float32 of the whole image: the highest score times probability of any mask."""
        painted, zoom = np.zeros((height, width), np.float32), np.tile(np.divide((width, height), self.size), 2)
        for index, score in enumerate(scores):
            x0, y0, x1, y1 = box = _whole_pixels(self.xyxy[index] * zoom, (width, height))
            weighted = self.sample(index, box / zoom, x1 - x0, y1 - y0) * np.float32(score) / 255
            np.maximum(painted[y0:y1, x0:x1], weighted, out=painted[y0:y1, x0:x1])
        return painted

    def outlines(self, index: int) -> list[np.ndarray]:
        """Return the closed outlines of one mask's parts and holes, each as (K, 2) x and y in the image's pixels."""
        return [outline for part in self._parts(index) for outline in part]

    def polygons(self, index: int) -> list[np.ndarray]:
        """Return a polygon (K, 2) for each part of one mask, as COCO has them. A cut of no width leads to each hole."""
        return [bridged(part) for part in self._parts(index)]

    def polygon(self, index: int) -> np.ndarray:
        """Return one mask as a single polygon (K, 2), as YOLO has it. Bridges of no width join its parts."""
        return bridged(self.outlines(index))

    def _parts(self, index: int) -> list[list[np.ndarray]]:
        box = np.array(_whole_pixels(self.xyxy[index], self.size))
        extent = box[2:] - box[:2]
        steps = extent.clip(max=TRACE_SIDE)
        parts = trace(_binary(self.sample(index, box, *steps)))
        return [[box[:2] + outline * extent / steps for outline in part] for part in parts]

    def sample(self, index: int, box: Sequence[float] | np.ndarray, width: int, height: int) -> np.ndarray:
        """Resample what one grid has under any xyxy `box` to (height, width) uint8. Outside its window it is 0."""
        grid, window, sampled = self.grids[index], self.windows[index], np.zeros((height, width), np.uint8)
        start, step = np.array(box[:2]), np.subtract(box[2:], box[:2]) / (width, height)
        covered = ((window.reshape(2, 2) - start) / step).round().clip(0, (width, height)).astype(int)
        (x0, y0), (x1, y1) = covered.tolist()
        if x1 > x0 and y1 > y0:
            shares = ((start + covered * step - window[:2]) / (window[2:] - window[:2])).clip(0, 1)
            cells = tuple((shares * grid.shape[::-1]).ravel())
            part = Image.fromarray(grid).resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR, cells)
            sampled[y0:y1, x0:x1] = np.asarray(part)
        return sampled


def _whole_pixels(xyxy: np.ndarray, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the xyxy of the image's pixels whose centres lie in a box, or of the one at its centre if none does."""
    centre = ((xyxy[:2] + xyxy[2:]) // 2).clip(0, np.subtract(size, 1))
    start, end = np.ceil(xyxy[:2] - 0.5).clip(0, centre), np.floor(xyxy[2:] + 0.5).clip(centre + 1, size)
    return int(start[0]), int(start[1]), int(end[0]), int(end[1])


def _binary(levels: np.ndarray) -> np.ndarray:
    best = int(levels.max())
    return levels >= (128 if best >= 128 else (best + 1) // 2)
