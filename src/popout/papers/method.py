"""The `paper` method behind the model's verbs. `Method` describes its interface."""

from pathlib import Path

import numpy as np
import torch

from popout.config import ModelConfig
from popout.errors import ModelError
from popout.io.manifest import Manifest
from popout.papers.he.search import WindowSearcher
from popout.papers.he.windows import cut, reduced
from popout.papers.siva.corpus import PixelCorpus
from popout.papers.siva.descriptors import SIFT, dense_sift, lab
from popout.papers.siva.proposals import Proposer
from popout.structures.masks import Masks
from popout.structures.raster import Raster
from popout.structures.scene import Scene

SIDE, PLACES = 32, [8, 24]  # Pixels across a described box, and the centres of its SIFT descriptors.


class Paper:
    """A loaded model of the `paper` method."""

    closed_set = None  # `popout train` starts only from a `fast` model.
    how_to_get_top_down = (
        "it has no trained network; to train one, set `method: paper` and `ingest.folder` in the repository's "
        "params.yaml, and run `dvc repro`"
    )

    def __init__(self, folder: Path, manifest: Manifest, config: ModelConfig, device: torch.device) -> None:
        self.bottom_up = Proposer(config.paper, PixelCorpus.load(folder), device)
        self.top_down = WindowSearcher.load(folder, device, self.bottom_up) if manifest.top_down else None

    def scene(self, image: Raster | Scene) -> Scene:
        """Return a plain scene for the image."""
        return image if isinstance(image, Scene) else Scene(image)

    def batch_size(self, crops: bool) -> int:
        """Return 1, since nothing is encoded ahead."""
        return 1

    def encode(self, scenes: list[Scene], crops: bool) -> None:
        """Do nothing, since the halves share no features."""

    def segment(self, scene: Scene, xyxy: np.ndarray) -> Masks:
        """Refuse, since neither paper makes instance masks."""
        raise ModelError("a `paper` model makes no instance masks; use the model fast or accurate")

    def describe(self, scene: Scene, xyxy: np.ndarray) -> np.ndarray:
        """Describe each box by the SIFT descriptors and colours of a small square: a rigid template, as in a DPM."""
        described = np.zeros((len(xyxy), 4 * SIFT + 3 * 16), np.float32)
        small = reduced(scene.raster.rgb, SIDE, self.bottom_up.config)
        for row, square in zip(described, cut(small, scene.raster.size, xyxy, SIDE), strict=True):
            sift = dense_sift(lab(square)[..., 0], *np.ix_(PLACES, PLACES))
            row[:] = np.append(sift, lab(square.reduce(SIDE // 4)) / 2)
        return described
