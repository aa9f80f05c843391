"""The bottom-up half of a model: from a scene to saliency and ranked boxes. No label has touched any of it."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.config import DiscoveryConfig, ModelConfig
from popout.inference.bottom_up.background_model import BackgroundModel, Frame
from popout.inference.bottom_up.regions import group_boxes, salient_objects
from popout.inference.bottom_up.windows import window_boxes
from popout.inference.outlines import Outlined, Outliner, with_masks
from popout.inference.sampling import sample_boxes
from popout.inference.views import PatchScene
from popout.io.manifest import BOTTOM_UP_FILE
from popout.modeling.saliency import SaliencyHead, object_affinity, spread
from popout.store.corpus import Corpus
from popout.structures.boxes import Boxes
from popout.structures.grid_boxes import cell_coverage
from popout.structures.result import Result


@dataclass(frozen=True)
class _Saliency:
    """A scene's saliency and candidate boxes, in cells. They don't depend on the options of `discover`."""

    cells: np.ndarray  # (rows, columns), the probability that each cell shows an object.
    affinities: np.ndarray  # (N, N)
    projected: Tensor  # (N, D)
    config: DiscoveryConfig

    @cached_property
    def objects(self) -> Boxes:
        """The likely objects."""
        return salient_objects(self.cells, self.affinities, self.config)

    @cached_property
    def candidates(self) -> Boxes:
        """The likely objects, and the guesses that fill a long list."""
        groups = group_boxes(self.cells, self.affinities, self.config.max_group_score)
        guesses = Boxes.join([groups, window_boxes(self.cells, self.config)])
        return Boxes.join([self.objects, Boxes(guesses.xyxy, guesses.scores * self.cells.max())])

    def describe(self, xyxy: np.ndarray) -> np.ndarray:
        """Return the mean patch (M, D) of each box (M, 4). It replaces the paper's histogram of SIFT words."""
        inside = cell_coverage(self.projected.new_tensor(xyxy), *self.cells.shape)
        return F.normalize(inside @ self.projected, dim=-1).cpu().numpy()


@dataclass(frozen=True, eq=False)
class Discoverer:
    """The bottom-up half of the `fast` method."""

    head: SaliencyHead
    corpus: Corpus
    background: BackgroundModel
    config: ModelConfig
    outliner: Outliner | None = None  # Without one, results have no instance masks.

    @classmethod
    def load(
        cls, folder: Path, config: ModelConfig, device: torch.device, outliner: Outliner | None = None
    ) -> "Discoverer":
        """Read this half from a model's folder."""
        head, background = SaliencyHead(config), BackgroundModel.load(folder, config.background, device)
        head.load_state_dict(load_file(folder / BOTTOM_UP_FILE))
        return cls(head.to(device), Corpus.load(folder, device), background, config, outliner)

    @torch.inference_mode()
    def discover(self, scene: PatchScene, top: int, threshold: float, sampling: str | None) -> Result:
        """Return up to `top` boxes that score `threshold` or more, by default after non-maximum suppression."""
        saliency, config = scene.derived(self, lambda: self._saliency(scene)), self.config.discovery
        describe = saliency.describe if sampling == "coherent" else None
        candidates = saliency.candidates if describe or threshold <= config.max_group_score else saliency.objects
        chosen = sample_boxes([candidates], top, threshold, config.nms_iou, describe)
        found = Result(
            float(saliency.objects.scores.max(initial=config.max_group_score * saliency.cells.max())),
            scene.whole.peak(saliency.cells),
            Boxes(scene.whole.to_pixels(chosen.xyxy, saliency.cells.shape), chosen.scores),
            scene.raster,
            partial(scene.edges(scene.whole, self.config.edges).follow, saliency.cells, 1.0),
        )
        if not (outliner := self.outliner):
            return found
        likely = sample_boxes(
            [saliency.objects], config.painted_objects, config.min_painted_score, config.nms_iou, None
        )
        xyxy = scene.whole.to_pixels(likely.xyxy, saliency.cells.shape)
        objects = Outlined(Boxes(xyxy, likely.scores), cache(lambda count: outliner.masks(scene, xyxy[:count])))
        found = replace(found, segment=partial(outliner.masks, scene))
        return with_masks(found, objects, config.mask_share, self.config.search)

    def novelty(self, scene: PatchScene) -> float:
        """Return 1 less the scene's cosine to the nearest image of the corpus."""
        return self.corpus.distance(scene.features(scene.whole).embedding)

    def _saliency(self, scene: PatchScene) -> _Saliency:
        view, config = scene.features(scene.whole), self.config.discovery
        unit = self.head.space.unit(view.patches)
        projected, cells = self.head.space.project(unit), self.head(unit).sigmoid()
        with mixed_precision(scene.encoder.device):
            affinities = object_affinity(unit, scene.attention_affinity(scene.whole))
        if (rarity := self.background.rarity(view.embedding, Frame(projected, view.colours))) is not None:
            cells = rarity.lerp(spread(rarity, affinities, config.spread_share), self.config.background.spread_share)
        else:
            vote = self.corpus.vote(view.embedding, projected, self.head.score_prototypes, config)
            cells = spread(
                cells if vote is None else cells.lerp(vote, config.vote_share), affinities, config.spread_share
            )
        cells = cells.view(view.shape) * (not scene.is_blank(scene.whole))
        return _Saliency(cells.cpu().numpy(), affinities.cpu().numpy(), projected, config)
