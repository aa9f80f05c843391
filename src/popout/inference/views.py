"""An image with its features. Each view of it is encoded once, and only when something asks for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from popout.backbones.encoder import Encoder
from popout.backbones.precision import mixed_precision
from popout.backbones.preprocessing import resize
from popout.config import EdgeConfig
from popout.inference.edges import Edges
from popout.inference.threads import in_threads
from popout.structures.boxes import side
from popout.structures.features import Features, grid_shape
from popout.structures.raster import Raster, Window
from popout.structures.scene import Scene


@dataclass(frozen=True)
class View:
    """A window of an image that is encoded in one pass, either as a scene or as the crop of one object."""

    window: Window
    is_crop: bool = False
    grid: tuple[int, int] | None = None  # Its rows and columns, if it has fewer cells than a scene.

    def to_pixels(self, xyxy: np.ndarray, shape: tuple[int, ...], clip: bool = True) -> np.ndarray:
        """Convert (..., 4) boxes from cells of this view's grid, which has that `shape`, to pixels of the image."""
        x0, y0, x1, y1 = self.window
        pixels = xyxy * np.array([(x1 - x0) / shape[1], (y1 - y0) / shape[0]] * 2) + (x0, y0, x0, y0)
        return (np.minimum(pixels, (x1, y1, x1, y1)) if clip else pixels).astype(np.float32)

    def to_cells(self, xyxy: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Convert (..., 4) boxes from pixels of the image to cells of this view's grid."""
        x0, y0, x1, y1 = self.window
        return (xyxy - (x0, y0, x0, y0)) * ([shape[1] / (x1 - x0), shape[0] / (y1 - y0)] * 2)

    def peak(self, cells: np.ndarray) -> tuple[float, float]:
        """Return the centre of the highest of the `cells` (rows, columns), as x and y in pixels of the image."""
        return self.centre_of(int(cells.argmax()), cells.shape)

    def centre_of(self, cell: int, shape: tuple[int, ...]) -> tuple[float, float]:
        """Return the x and y, in pixels of the image, of the cell that has this index in a grid of this `shape`."""
        (x0, y0, x1, y1), (row, column) = self.window, divmod(cell, shape[1])
        return float(x0 + (column + 0.5) * (x1 - x0) / shape[1]), float(y0 + (row + 0.5) * (y1 - y0) / shape[0])


class PatchScene(Scene):
    """A scene of the `fast` method."""

    def __init__(self, raster: Raster, encoder: Encoder) -> None:
        super().__init__(raster)
        self.encoder = encoder
        self.whole = View((0, 0, self.width, self.height))
        self.as_crop = View(raster.opaque_part((0, 0, *raster.size)) or self.whole.window, is_crop=True)
        self._features: dict[View, Features] = {}
        self._pixels: dict[View, np.ndarray] = {}
        self._blank: dict[View, bool] = {}

    def shape(self, view: View) -> tuple[int, int]:
        """Return the rows and columns of a view's grid, without encoding it."""
        (x0, y0, x1, y1), config = view.window, self.encoder.config
        patches = config.crop_patches if view.is_crop else config.scene_patches
        return view.grid or grid_shape(x1 - x0, y1 - y0, patches, config.max_aspect)

    def pixels(self, view: View) -> np.ndarray:
        """Return a view's pixels as the encoder reads them: (H, W, 3) uint8."""
        if view in self._pixels:
            return self._pixels[view]
        rows, columns = self.shape(view)
        return resize(
            *self.raster.showing(view.window), rows * self.encoder.patch_size, columns * self.encoder.patch_size
        )

    def prepare(self, view: View) -> None:
        """Do the host's part of encoding a view, and keep its pixels until it is forgotten. Threads can do this."""
        if view not in self._pixels:
            pixels = self.pixels(view)
            ranges = pixels.max(0).max(0) - pixels.min(0).min(0)
            self._blank[view], self._pixels[view] = bool(ranges.max() <= self.encoder.config.blank_range), pixels

    def pixel_tensor(self, view: View) -> Tensor:
        """Return those pixels on the encoder's device, as (3, H, W) floats from -0.5 to 0.5."""
        return torch.from_numpy(self.pixels(view)).to(self.encoder.device).permute(2, 0, 1).contiguous() / 255 - 0.5

    def cell_side(self, view: View) -> float:
        """Return the side of one cell of a view, in pixels of the image."""
        return side(view.window) / math.sqrt(math.prod(self.shape(view)))

    def features(self, view: View) -> Features:
        """Return a view's features, encoding it if need be."""
        if view not in self._features:
            encode_views([(self, view)])
        return self._features[view]

    def forget(self, view: View) -> None:
        """Free a view's features and pixels. They are computed again if something asks for them."""
        self._features.pop(view, None)
        self._pixels.pop(view, None)

    @property
    def encoded_views(self) -> list[View]:
        """The views whose features are at hand, other than crops."""
        return [view for view in self._features if not view.is_crop]

    def is_blank(self, view: View) -> bool:
        """Return whether a view is one flat colour. The heads would otherwise read shapes into its features."""
        if view not in self._blank:
            self.prepare(view)
        return self._blank[view]

    def opacity(self, view: View) -> Tensor | None:
        """Return the opaque share (N,) of each of a view's cells, or None if the image has no transparency."""
        if self.raster.alpha is None:
            return None
        cells = self.raster.alpha.resize(self.shape(view)[::-1], Image.Resampling.BOX, view.window)
        return torch.tensor(list(cells.tobytes()), device=self.encoder.device) / 255

    def attention_affinity(self, view: View) -> Tensor:
        """Return a view's affinities (2, N, N). Only the whole view's are kept, as they outweigh its features."""

        def compute() -> Tensor:
            with mixed_precision(self.encoder.device):
                return self.features(view).attention_affinity()

        return self.derived("attention_affinity", compute) if view == self.whole else compute()

    def edges(self, view: View, config: EdgeConfig) -> Edges:
        """Return what draws a map on this view's grid along the image's edges."""
        return self.derived(("edges", view), lambda: Edges(*self.raster.showing(view.window), self.shape(view), config))


SceneView = tuple[PatchScene, View]


def prepare_views(views: Sequence[SceneView]) -> None:
    """Resize those views that need it. For a GPU, which would otherwise wait, that is done in threads."""
    missing = [(scene, view) for scene, view in views if view not in scene._pixels]
    if len(missing) > 1 and missing[0][0].encoder.device.type == "cuda":
        for scene, view in missing:
            scene.raster.showing(view.window)  # A large JPEG is decoded in full here, and not by every thread.
        list(in_threads(lambda pair: pair[0].prepare(pair[1]), missing, missing.__len__))
    for scene, view in missing:
        scene.prepare(view)


def encode_views(wanted: Sequence[SceneView]) -> None:
    """Encode, in batches, those views that are not encoded yet. They share an encoder, and all or none are crops."""
    if missing := [(scene, view) for scene, view in wanted if view not in scene._features]:
        prepare_views(missing)
        encoder, pixels = missing[0][0].encoder, [scene.pixels(view) for scene, view in missing]
        encoded = encoder.encode_crops(pixels) if missing[0][1].is_crop else encoder(pixels)
        for (scene, view), features in zip(missing, encoded, strict=True):
            scene._features[view] = features
