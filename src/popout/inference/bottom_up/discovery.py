"""The bottom-up half of a model: from a scene to saliency and ranked boxes. No label has touched any of it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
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
from popout.inference.views import PatchScene, encode_views
from popout.io.manifest import BOTTOM_UP_FILE
from popout.modeling.saliency import SaliencyHead, object_affinity, spread
from popout.store.corpus import Corpus
from popout.structures.boxes import Boxes
from popout.structures.features import Features
from popout.structures.grid_boxes import cell_coverage
from popout.structures.result import Result
from popout.structures.tensors import Download, stacked

GPU_VIEWS = 32  # Views in one batch of the heads.


@dataclass(frozen=True)
class _Saliency:
    """A scene's saliency and candidate boxes, in cells. They don't depend on the options of `discover`."""

    cells: np.ndarray  # (rows, columns), the probability that each cell shows an object.
    affinities: np.ndarray  # (N, N)
    projected: np.ndarray  # (N, D)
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
        inside = cell_coverage(torch.tensor(xyxy, dtype=torch.float32, device="cpu"), *self.cells.shape)
        return F.normalize(inside @ torch.from_numpy(self.projected), dim=-1).numpy()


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
    ) -> Discoverer:
        """Read this half from a model's folder."""
        head, background = SaliencyHead(config), BackgroundModel.load(folder, config.background, device)
        head.load_state_dict(load_file(folder / BOTTOM_UP_FILE))
        return cls(head.to(device), Corpus.load(folder, device), background, config, outliner)

    def discover(self, scene: PatchScene, top: int, threshold: float, sampling: str | None) -> Result:
        """Return up to `top` boxes that score `threshold` or more, by default after non-maximum suppression."""
        return self.start_discovering([scene], top, threshold, sampling)()[0]

    def start_discovering(
        self, scenes: Sequence[PatchScene], top: int, threshold: float, sampling: str | None
    ) -> Callable[[], list[Result]]:
        """Start `discover` on a batch of scenes, and return a function that finishes it. A GPU works in between."""
        fresh = [scene for scene in scenes if not scene.has_derived(self)]
        wait = self._start_saliency(fresh) if fresh else dict

        def finish() -> list[Result]:
            made = wait()
            each = ((scene, scene.derived(self, partial(made.__getitem__, scene))) for scene in scenes)
            return [self._result(scene, saliency, top, threshold, sampling) for scene, saliency in each]

        return finish

    def _result(
        self, scene: PatchScene, saliency: _Saliency, top: int, threshold: float, sampling: str | None
    ) -> Result:
        config = self.config.discovery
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

    @torch.inference_mode()
    def _start_saliency(self, scenes: list[PatchScene]) -> Callable[[], dict[PatchScene, _Saliency]]:
        encode_views([(scene, scene.whole) for scene in scenes])
        views, config = [scene.features(scene.whole) for scene in scenes], self.config.discovery
        embeddings, by_shape = torch.stack([view.embedding for view in views]).cpu(), defaultdict(list)  # For faiss.
        for number, view in enumerate(views):
            by_shape[view.shape].append(number)
        batches = [same[i : i + GPU_VIEWS] for same in by_shape.values() for i in range(0, len(same), GPU_VIEWS)]
        similar = [self.corpus.similar(embedding, config) for embedding in embeddings]
        maps = [self._maps(stacked([views[i] for i in batch]), [similar[i] for i in batch]) for batch in batches]
        download = Download(maps, scenes[0].encoder.device)

        def finish() -> dict[PatchScene, _Saliency]:
            made = {}
            for batch, arrays in zip(batches, download.wait(), strict=True):
                for scene, cells, *others in zip((scenes[i] for i in batch), *arrays, strict=True):
                    cells = cells.reshape(scene.shape(scene.whole)) * (not scene.is_blank(scene.whole))
                    made[scene] = _Saliency(cells, others[0], others[1], config)
            return made

        return finish

    def _maps(self, views: Features, similar: list[np.ndarray]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the saliency (B, N), the affinities (B, N, N) and the projected patches (B, N, D) of B views."""
        config, unit = self.config.discovery, self.head.space.unit(views.patches).unflatten(0, (len(similar), -1))
        projected, cells = self.head.space.project(unit), self.head(unit).sigmoid()
        with mixed_precision(unit.device):
            affinities = object_affinity(unit, views.attention_affinity())
        vote = self.corpus.vote(similar, projected, self.head.score_prototypes, config.vote_sharpness)
        cells = spread(cells.where(vote.isnan(), cells.lerp(vote, config.vote_share)), affinities, config.spread_share)
        for i in range(len(cells) if len(self.background) else 0):  # Only a fixed camera's model has a background.
            rarity = self.background.rarity(views.embedding[i], Frame(projected[i], views.colours[i]))
            if rarity is not None:
                spreading = spread(rarity, affinities[i], config.spread_share)
                cells[i] = rarity.lerp(spreading, self.config.background.spread_share)
        return cells, affinities, projected
