"""An image with its features, each view encoded once and only when something asks for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from popout.backbones.encoder import Encoder
from popout.backbones.precision import mixed_precision
from popout.backbones.preprocessing import CROP_PATCHES, SCENE_PATCHES, fit, framed, grid_shape
from popout.inference.edges import Edges
from popout.structures.boxes import area
from popout.structures.features import Features
from popout.structures.raster import Raster, Window
from popout.structures.scene import Scene

BLANK_RANGE = 2  # grey levels


@dataclass(frozen=True)
class View:
    """A window of an image, and the number of patches that it is encoded with."""

    window: Window
    patches: int = SCENE_PATCHES
    framed: bool = False

    def to_pixels(self, xyxy: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """From cells of this view's grid to pixels of the image, for (..., 4) boxes."""
        x0, y0, x1, y1 = self.window
        pixels = xyxy * np.array([(x1 - x0) / shape[1], (y1 - y0) / shape[0]] * 2) + (x0, y0, x0, y0)
        return np.minimum(pixels, (x1, y1, x1, y1)).astype(np.float32)

    def peak(self, cells: np.ndarray) -> tuple[float, float]:
        """The centre of the highest cell, in pixels of the image."""
        row, column = np.unravel_index(cells.argmax(), cells.shape)
        x, y, _, _ = self.to_pixels(np.array([column, row] * 2) + 0.5, cells.shape).tolist()
        return x, y


class PatchScene(Scene):
    """A scene of the `fast` method."""

    def __init__(self, raster: Raster, encoder: Encoder) -> None:
        super().__init__(raster)
        self.encoder = encoder
        self.whole = View((0, 0, self.width, self.height))
        self.as_crop = View(raster.opaque_part((0, 0, *raster.size)) or self.whole.window, CROP_PATCHES, True)
        self._features: dict[View, Features] = {}
        self._blank: dict[View, bool] = {}

    def pixels(self, view: View) -> np.ndarray:
        image, window = self.raster.showing(view.window)
        return fit(image, view.patches, self.encoder.patch_size, window)

    def features(self, view: View) -> Features:
        encode_views([(self, view)])
        return self._features[view]

    def views(self) -> list[View]:
        """The whole view and the tiles that have been encoded, largest first."""
        return sorted((v for v in self._features if not v.framed), key=lambda view: -area(np.array(view.window)))

    def is_blank(self, view: View) -> bool:
        """Whether the view is one flat colour. An encoder describes even that, and heads would read shapes into it."""
        encode_views([(self, view)])
        return self._blank[view]

    def opacity(self, view: View) -> Tensor | None:
        """The opaque share of each cell, if any pixel is transparent."""
        if self.raster.alpha is None:
            return None
        x0, y0, x1, y1 = view.window
        cells = self.raster.alpha.resize(
            grid_shape(x1 - x0, y1 - y0, view.patches)[::-1], Image.Resampling.BOX, view.window
        )
        return torch.tensor(list(cells.tobytes()), device=self.encoder.device) / 255

    def binding(self, view: View) -> Tensor:
        """Kept for the whole view only: it is twice the size of a view's features."""

        def compute() -> Tensor:
            with mixed_precision(self.encoder.device):
                return self.features(view).binding()

        return self.derived("binding", compute) if view == self.whole else compute()

    def edges(self, view: View) -> Edges:
        return self.derived(
            ("edges", view), lambda: Edges(*self.raster.showing(view.window), self.features(view).shape)
        )


def encode_views(wanted: Sequence[tuple[PatchScene, View]]) -> None:
    """Encode, as one batch, those of the views that their scenes don't have yet. The scenes share an encoder."""
    missing = [(scene, view) for scene, view in wanted if view not in scene._features]
    if missing:
        encoder = missing[0][0].encoder
        pixels = [scene.pixels(view) for scene, view in missing]
        shown = [framed(p, encoder.patch_size) if v.framed else p for (_, v), p in zip(missing, pixels, strict=True)]
        for (scene, view), seen, features in zip(missing, pixels, encoder(shown), strict=True):
            scene._blank[view] = bool((seen.max(0).max(0) - seen.min(0).min(0)).max() <= BLANK_RANGE)
            scene._features[view] = features.unframed() if view.framed else features
