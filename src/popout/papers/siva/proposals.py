"""Siva et al.'s object proposals (section 4): boxes sampled from the saliency map."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from popout.config import PaperConfig
from popout.inference.bottom_up.windows import box_scores
from popout.inference.edges import stretch
from popout.inference.sampling import sample_boxes
from popout.modeling.clustering import cluster
from popout.papers.siva.corpus import PixelCorpus, working_copy
from popout.papers.siva.density import saliency_map
from popout.papers.siva.descriptors import centres, dense_sift, lab
from popout.structures.boxes import Boxes
from popout.structures.raster import Raster
from popout.structures.result import Result
from popout.structures.scene import Scene


class Sampler:
    """Samples boxes from a `saliency` map (H, W) of the working copy `small`, in its pixels."""

    def __init__(self, small: Image.Image, saliency: np.ndarray, config: PaperConfig) -> None:
        self.small, self.saliency, self._config = small, saliency, config

    def boxes(self, top: int, threshold: float, sampling: str) -> Boxes:
        """Return up to `top` boxes that score `threshold` or more, by "coherent" or "nms" `sampling`.

        A score is that of Eq 12, as a share of the best with the same size bias. It is at most that of the box before.
        """
        describe = self.histograms if sampling == "coherent" else None
        return sample_boxes(self._scorings, top, threshold, self._config.overlap, describe)

    @cached_property
    def _scorings(self) -> list[Boxes]:
        config, lines = self._config, 1 + self._config.box_steps

        def spans(length: int) -> np.ndarray:
            return np.linspace(0, length, lines).round().astype(int)[np.stack(np.triu_indices(lines, 1), 1)]

        xs, ys = np.broadcast_arrays(spans(self.small.width)[:, None], spans(self.small.height))
        xyxy = np.stack([xs, ys], -1).reshape(-1, 4)
        width, height = (xyxy[:, 2:] - xyxy[:, :2]).T / np.array(self.small.size)[:, None]
        xyxy = xyxy[np.maximum(width / height, height / width) <= config.max_box_aspect]
        scores = (box_scores(self.saliency, xyxy, size_bias, config.margin) for size_bias in config.size_biases)
        return [Boxes.of(xyxy, (d / max(d.max(), 1e-9)).clip(0)) for d in scores]

    def histograms(self, xyxy: np.ndarray) -> np.ndarray:
        """Return f_SIFT of Eq 10 (N, words): each word's share of the patches centred in each box (N, 4)."""
        sums, xs, ys = self._word_sums
        (x0, x1), (y0, y1) = xs.searchsorted(xyxy[:, ::2].T), ys.searchsorted(xyxy[:, 1::2].T)
        counts = sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0]
        return counts / counts.sum(1, keepdims=True).clip(1)

    @cached_property
    def _word_sums(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The integral image of words, and its x and y. The image's own patches make the vocabulary."""
        xs, ys = (centres(length, self._config.stride) for length in self.small.size)
        sift = F.normalize(torch.from_numpy(dense_sift(lab(self.small)[..., 0], *np.ix_(ys, xs))), dim=-1)
        flat = sift.flatten(0, 1)[None]
        words = (sift @ cluster(flat, torch.ones(flat.shape[:2]), self._config.words)[0].T).argmax(-1)
        sums = F.one_hot(words, self._config.words).float().cumsum(0).cumsum(1)
        return np.pad(sums.numpy(), ((1, 0), (1, 0), (0, 0))), xs, ys


@dataclass(frozen=True, eq=False)
class Proposer:
    """The bottom-up half of the `paper` method."""

    config: PaperConfig
    corpus: PixelCorpus | None  # Without one, saliency comes from the image alone.
    device: torch.device

    def discover(self, scene: Scene, top: int, threshold: float, sampling: str | None) -> Result:
        """Return up to `top` boxes that score `threshold` or more, by default with coherent sampling."""
        sampler = scene.derived(self, lambda: self.sampler(scene.raster.rgb))
        return sampled_result(scene.raster, sampler, top, threshold, sampling or "coherent")

    def novelty(self, scene: Scene) -> None:
        """Return None, since the paper has no measure of this."""

    def sampler(self, image: Image.Image) -> Sampler:
        """Compute an image's saliency, and return the sampler of its boxes."""
        small = working_copy(image, self.config)
        similar = self.corpus.similar(small, self.config) if self.corpus else []
        return Sampler(small, saliency_map(small, similar, self.config, self.device), self.config)


def sampled_result(image: Raster, sampler: Sampler, top: int, threshold: float, sampling: str) -> Result:
    """Sample boxes as `Sampler.boxes` does, and return them with the map, in pixels of the full image."""
    chosen, saliency = sampler.boxes(top, threshold, sampling), sampler.saliency
    zoom, peak = np.divide(image.size, sampler.small.size), np.argwhere(saliency == saliency.max())[:, ::-1]
    x, y = (peak[np.linalg.norm(peak - peak.mean(0), axis=1).argmin()] + 0.5) * zoom  # the middle of the best segment
    boxes = Boxes.of(np.minimum(chosen.xyxy * np.tile(zoom, 2), image.size * 2), chosen.scores)
    return Result(float(saliency.max()), (float(x), float(y)), boxes, image, partial(stretch, saliency))
