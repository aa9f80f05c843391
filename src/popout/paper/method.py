"""The `paper` method behind the model's verbs. Its halves share no features, so there is nothing to encode ahead."""

from pathlib import Path

import torch

from popout.concept import Concept
from popout.images import Raster
from popout.manifest import Manifest
from popout.paper.proposals import Proposer
from popout.paper.search import WindowSearcher
from popout.scene import Scene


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
