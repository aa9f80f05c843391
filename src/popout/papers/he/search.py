"""He et al.'s predictions (section 3.4): identification, the saliency map, and its highest point."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from popout.errors import InputError, ModelError
from popout.inference.sampling import sample_boxes
from popout.io.manifest import TOP_DOWN_FILE
from popout.papers.he.networks import Network, squares
from popout.papers.he.windows import WindowSum, cut, reduced, sliding_windows
from popout.papers.siva.proposals import Proposer
from popout.structures.boxes import Boxes
from popout.structures.concept import Concept
from popout.structures.result import Result
from popout.structures.scene import Scene

BATCH_PIXELS = {"cpu": 100_000, "cuda": 20_000_000}  # Pixels of the windows in one forward pass.


class WindowSearcher:
    """The top-down half of the `paper` method, which runs the network on windows of the image."""

    def __init__(self, network: Network, proposer: Proposer) -> None:
        self._network, self._proposer, self._side = network, proposer, network.layout.side
        self._sets: WeakKeyDictionary[Concept, Tensor] = WeakKeyDictionary()

    @classmethod
    def load(cls, folder: Path, device: torch.device, proposer: Proposer) -> WindowSearcher:
        """Read this half from a model's folder."""
        return cls(Network.load(folder / TOP_DOWN_FILE).to(device), proposer)

    @torch.no_grad()
    def prepare(self, concept: Concept) -> Tensor:
        """Encode a concept's exemplars, repeating them if they are fewer than the network takes."""
        count = self._network.layout.exemplars
        if len(concept.like) > count or concept.unlike:
            raise InputError(
                f"this `paper` model takes up to {count} exemplars and no counter-examples, "
                f"not {len(concept.like)} and {len(concept.unlike)}; leave some out, or use the bundled model"
            )
        if concept not in self._sets:
            pixels = squares([concept.like[i % len(concept.like)].crop.rgb for i in range(count)], self._side)
            self._sets[concept] = self._network.encode_inputs(pixels[None], pixels[:0])[0]
        return self._sets[concept]

    def identify(self, scene: Scene, concept: Concept) -> float:
        """Return the probability that the object which fills the scene is of the concept's class."""
        crop = scene.derived((self, "crop"), lambda: squares([scene.raster.rgb], self._side))
        return float(self.confidences(crop, concept)[0])

    def find_each(self, scene: Scene, concepts: Sequence[Concept], threshold: float) -> list[Result]:
        """Return what `find` gives for each concept."""
        return [self.find(scene, concept, threshold) for concept in concepts]

    def detect(self, scene: Scene, concepts: Sequence[Concept], threshold: float) -> Result:
        """Refuse, since the paper has no way for classes to compete."""
        raise ModelError("a `paper` model can't detect several classes at once; use find_each, or the model fast")

    def find(self, scene: Scene, concept: Concept, threshold: float) -> Result:
        """Search for one concept. The paper gives no boxes, so these are its windows after suppression."""
        xyxy, pixels = scene.derived((self, "windows"), lambda: self._windows(scene))
        windows = Boxes.of(xyxy, self.confidences(pixels, concept))
        summed, boxes = (
            WindowSum.of(windows),
            sample_boxes([windows], len(xyxy), threshold, self._proposer.config.overlap),
        )
        render = partial(summed.render, scene.raster.rgb.size)
        return Result(float(windows.scores.max()), summed.peak, boxes, scene.raster, render)

    @torch.no_grad()
    def confidences(self, pixels: Tensor, concept: Concept) -> np.ndarray:
        """Return y(P, 1) of Eq 1 (N,): the probability that each patch (N, side, side, 3) shows the concept."""
        network, exemplars, logits = self._network, self.prepare(concept), []
        for batch in pixels.split(max(1, BATCH_PIXELS[exemplars.device.type] // self._side**2)):
            no_sets = batch.new_zeros(0, network.layout.exemplars, *batch.shape[1:])
            logits.append(network.judge(network.pair_features(exemplars, network.encode_inputs(no_sets, batch)[1])))
        return torch.cat(logits).softmax(1)[:, 1].cpu().numpy()

    def _windows(self, scene: Scene) -> tuple[np.ndarray, Tensor]:
        config, size = self._proposer.config, scene.raster.rgb.size
        if config.windows == "sliding":
            xyxy = sliding_windows(*size, config)
        else:
            xyxy = self._proposer.discover(scene, config.proposals, 0, "coherent").boxes.xyxy
        return xyxy, squares(cut(reduced(scene.raster.rgb, self._side, config), size, xyxy, self._side), self._side)
