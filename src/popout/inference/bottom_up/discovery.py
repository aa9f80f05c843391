"""The bottom-up half of a model: from a scene to saliency and ranked boxes. No label has touched any of it."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.inference.bottom_up.background_model import BackgroundModel, Frame
from popout.inference.bottom_up.regions import TREE_CEILING, salient_objects, tree_boxes
from popout.inference.bottom_up.windows import windows
from popout.inference.sampling import sample_boxes
from popout.inference.views import PatchScene
from popout.io.manifest import BOTTOM_UP_FILE
from popout.modeling.saliency import SaliencyHead, affinity, spread
from popout.store.corpus import Corpus
from popout.structures.boxes import Boxes
from popout.structures.grid_boxes import cover
from popout.structures.result import Result

VOTE_SHARE = 0.35  # of the similar images in the saliency; the head has the rest
RARE_SPREAD = 0.4  # rarity is spread less, or a small foreign object would fade into the fixture that it lies on
OVERLAP = 0.5  # IoU above which one box blocks another


@dataclass(frozen=True)
class _Outlook:
    """What discovery makes of a scene, whatever is then asked of it."""

    cells: np.ndarray  # (rows, columns), the probability that each shows an object
    affinities: np.ndarray
    projected: Tensor

    @cached_property
    def objects(self) -> Boxes:
        return salient_objects(self.cells, self.affinities)

    @cached_property
    def everything(self) -> Boxes:
        """Those, and the guesses that fill a long list."""
        guesses = Boxes.join([tree_boxes(self.cells, self.affinities), windows(self.cells)])
        return Boxes.join([self.objects, Boxes(guesses.xyxy, guesses.scores * self.cells.max())])

    def describe(self, xyxy: np.ndarray) -> np.ndarray:
        """A box's mean patch takes the place of the paper's histogram of SIFT words."""
        inside = cover(self.projected.new_tensor(xyxy), *self.cells.shape)
        return F.normalize(inside @ self.projected, dim=-1).cpu().numpy()


@dataclass(frozen=True, eq=False)
class BottomUp:
    head: SaliencyHead
    corpus: Corpus
    fixtures: BackgroundModel
    vote_share: float = VOTE_SHARE

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "BottomUp":
        head = SaliencyHead()
        head.load_state_dict(load_file(folder / BOTTOM_UP_FILE))
        return cls(head.to(device), Corpus.load(folder, device), BackgroundModel.load(folder, device))

    @torch.inference_mode()
    def discover(self, scene: PatchScene, top: int, threshold: float, sampling: str) -> Result:
        seen, coherent = scene.derived(self, lambda: self._look(scene)), sampling == "coherent"
        candidates = seen.everything if coherent or threshold <= TREE_CEILING else seen.objects
        chosen = sample_boxes([candidates], top, threshold, OVERLAP, seen.describe if coherent else None)
        return Result(
            float(seen.objects.scores.max(initial=TREE_CEILING * seen.cells.max())),
            scene.whole.peak(seen.cells),
            Boxes(scene.whole.to_pixels(chosen.xyxy, seen.cells.shape), chosen.scores),
            scene.raster,
            partial(scene.edges(scene.whole).follow, seen.cells, 1.0),
        )

    def novelty(self, scene: PatchScene) -> float:
        return self.corpus.distance(scene.features(scene.whole).embedding)

    def _look(self, scene: PatchScene) -> _Outlook:
        view = scene.features(scene.whole)
        unit = self.head.space.unit(view.patches)
        projected, cells = self.head.space.project(unit), self.head(unit).sigmoid()
        with mixed_precision(scene.encoder.device):
            affinities = affinity(unit, scene.binding(scene.whole))
        if (rare := self.fixtures.rarity(view.embedding, Frame(projected, view.colours))) is not None:
            cells = rare.lerp(spread(rare, affinities), RARE_SPREAD)
        else:
            voted = self.corpus.vote(view.embedding, projected, self.head.of_prototypes)
            cells = spread(cells if voted is None else cells.lerp(voted, self.vote_share), affinities)
        cells = cells.view(view.shape) * (not scene.is_blank(scene.whole))
        return _Outlook(cells.cpu().numpy(), affinities.cpu().numpy(), projected)
