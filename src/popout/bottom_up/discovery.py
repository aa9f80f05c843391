"""The bottom-up half of a model: from a scene to saliency and ranked boxes. No label has touched any of it."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from popout.bottom_up.candidates import predicted_boxes, windows
from popout.bottom_up.corpus import Corpus
from popout.bottom_up.saliency import SaliencyHead, corpus_vote
from popout.bottom_up.sampling import sample_boxes
from popout.box_head import BoxHead, cover
from popout.boxes import Boxes
from popout.encoders.grid import Features
from popout.manifest import BOTTOM_UP_FILE
from popout.result import Result
from popout.scene import Scene

VOTE_SHARE = 0.4  # of the corpus in the saliency; the head has the rest
OVERLAP = 0.6  # IoU above which one box blocks another


class BottomUp(nn.Module):
    objectness: Tensor  # (images, P): how far each prototype of the corpus lay on an object

    def __init__(self, corpus: Corpus) -> None:
        super().__init__()
        self.corpus, self.saliency_head, self.box_head = corpus, SaliencyHead(), BoxHead()
        self.register_buffer("objectness", torch.zeros(corpus.prototypes.shape[:2], dtype=torch.float16))
        self.to(corpus.centre.device).eval()

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "BottomUp":
        half = cls(Corpus.load(folder, device))
        half.load_state_dict(load_file(folder / BOTTOM_UP_FILE))
        return half

    @torch.no_grad()
    def saliency(self, view: Features) -> Tensor:
        """(rows, columns), the probability that each cell shows an object."""
        patches = self.corpus.unit_patches(view.patches).flatten(0, 1)
        own = self.saliency_head(patches, view.attention.flatten()).sigmoid()
        voted = corpus_vote(self.corpus, self.objectness, view, patches)
        return (own if voted is None else own.lerp(voted, VOTE_SHARE)).view(view.shape)

    @torch.no_grad()
    def discover(self, scene: Scene, top: int, threshold: float, sampling: str) -> Result:
        cells, candidates, projected = scene.derived(self, lambda: self._survey(scene))

        def describe(xyxy: np.ndarray) -> np.ndarray:
            """A box's mean patch takes the place of the paper's histogram of SIFT words."""
            return F.normalize(cover(projected.new_tensor(xyxy), *cells.shape) @ projected, dim=-1).cpu().numpy()

        chosen = sample_boxes(candidates, top, threshold, OVERLAP, describe if sampling == "coherent" else None)
        boxes = Boxes(scene.whole.to_pixels(chosen.xyxy, cells.shape), chosen.scores)
        point = scene.whole.peak(cells)
        return Result(
            float(candidates.scores.max()),
            point,
            boxes,
            scene.raster.rgb,
            partial(scene.edges(scene.whole).follow, cells, 1.0),
        )

    def _survey(self, scene: Scene) -> tuple[np.ndarray, Boxes, Tensor]:
        view = scene.features(scene.whole)
        patches = self.corpus.unit_patches(view.patches)
        cells = self.saliency(view).cpu().numpy() * (not scene.is_blank(scene.whole))
        xyxy, quality = (values.cpu().numpy() for values in self.box_head.predict(patches))
        candidates = Boxes.join([predicted_boxes(xyxy, quality, cells), windows(cells)])
        return cells, candidates, patches.flatten(0, 1) @ self.corpus.basis
