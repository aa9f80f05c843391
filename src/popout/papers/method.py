"""The `paper` method behind the model's verbs. Its halves share no features, so there is nothing to encode ahead."""

from pathlib import Path

import numpy as np
import torch

from popout.io.manifest import Manifest
from popout.papers.he.search import WindowSearcher
from popout.papers.he.windows import cut, reduced
from popout.papers.siva.descriptors import SIFT, dense_sift, lab
from popout.papers.siva.proposals import Proposer
from popout.structures.concept import Concept
from popout.structures.raster import Raster
from popout.structures.scene import Scene

SIDE, PLACES = 32, [8, 24]  # pixels across a described box, and the centres of its descriptors


class Paper:
    sampling = "coherent"

    def __init__(self, folder: Path, manifest: Manifest, device: torch.device) -> None:
        self.bottom_up = Proposer.load(folder, device)
        if manifest.top_down:
            self.top_down = WindowSearcher.load(folder, device, self.bottom_up)

    def scene(self, image: Raster | Scene) -> Scene:
        return image if isinstance(image, Scene) else Scene(image)

    def batch(self, crops: bool) -> int:
        return 1

    def encode(self, scenes: list[Scene], crops: bool) -> None:
        pass

    def prepare(self, concept: Concept) -> None:
        self.top_down.exemplars(concept)

    def describe(self, scene: Scene, xyxy: np.ndarray) -> np.ndarray:
        """Each box as a small square's SIFT descriptors and colours: a rigid template, like a DPM's root."""
        described = np.zeros((len(xyxy), 4 * SIFT + 3 * 16), np.float32)
        for row, square in zip(
            described, cut(reduced(scene.raster.rgb, SIDE), scene.raster.rgb.size, xyxy, SIDE), strict=True
        ):
            sift = dense_sift(lab(square)[..., 0], *np.ix_(PLACES, PLACES))
            row[:] = np.append(sift, lab(square.reduce(SIDE // 4)) / 2)
        return described
