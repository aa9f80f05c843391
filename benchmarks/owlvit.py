"""OWL-ViT B/32's image-guided detection behind popout's interface, as a peer.

As a script, which times a cold start: IMAGE EXEMPLAR DTYPE ATTENTION DEVICE
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from transformers import OwlViTConfig, OwlViTForObjectDetection

from popout.backbones.precision import choose_device, choose_precision
from popout.structures.boxes import Boxes, iou, nms_groups
from popout.structures.tensors import constant, upload

REPOSITORY, SIDE, NMS_IOU = "google/owlvit-base-patch32", 768, 0.3
MEAN, STD = (0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)

Picture = Path | Image.Image


@dataclass(frozen=True)
class Concept:
    """What OWL-ViT looks for."""

    embedding: Tensor  # (C,), the mean of the exemplars' unit embeddings.
    name: str | None


@dataclass(frozen=True)
class Result:
    """One image's predictions, under the names that popout's result has."""

    boxes: Boxes  # In pixels, best first.
    names: list[str]  # The classes that `boxes.labels` index.


def load(name: str | None = None, device: str = "auto") -> OwlVit:
    """Load the checkpoint `name`, by default B/32, in 16 bits where the device has instructions for them."""
    chosen = choose_device(device)
    return OwlVit(str(choose_precision(chosen).floats).removeprefix("torch."), "sdpa", str(chosen), name or REPOSITORY)


class OwlVit:
    """The detector. It is spared its own image processor, which would only make it slower.

    With no `repository`, it is B/32 with random weights, which takes the same time and needs no download.
    """

    def __init__(self, dtype: str, attention: str, device: str, repository: str | None = REPOSITORY) -> None:
        if repository:
            options = {"dtype": getattr(torch, dtype), "attn_implementation": attention, "use_kernels": False}
            self._model = OwlViTForObjectDetection.from_pretrained(repository, **options).to(device)
        else:
            with torch.device(device):
                self._model = OwlViTForObjectDetection(OwlViTConfig(attn_implementation=attention))
            self._model.to(getattr(torch, dtype)).eval()
        for head in (self._model.box_head, self._model.class_head):  # 16 bits would round their boxes and scores.
            head.float()

    @torch.inference_mode()
    def concept(self, like: Iterable[tuple[Picture, Sequence[float] | None]], name: str | None = None) -> Concept:
        """Make a concept from `(image, xyxy)` pairs, where None is the whole image.

        Each gives the embedding of the predicted box that best fits the drawn one, which works better than a crop.
        """
        embeddings = []
        for image, drawn in like:
            cells, xyxy, size = self._encode(image)
            best = iou(xyxy, np.array([(0, 0, *size) if drawn is None else drawn])).argmax()
            embeddings.append(self._model.class_predictor(cells)[1][0, best])
        return Concept(F.normalize(torch.stack(embeddings), dim=1).mean(0), name)

    @torch.inference_mode()
    def match(self, image: Picture, concepts: Sequence[Concept]) -> tuple[np.ndarray, np.ndarray]:
        """Return every predicted box (N, 4) in pixels, and its logits (N, M) for M concepts."""
        cells, xyxy, _ = self._encode(image)
        embeddings = torch.stack([concept.embedding for concept in concepts])
        return xyxy, self._model.class_predictor(cells, embeddings[None])[0][0].cpu().numpy()

    @torch.inference_mode()
    def match_batch(self, pixels: Tensor, concept: Concept) -> tuple[Tensor, Tensor]:
        """Return the boxes (B, N, 4) and logits (B, N, 1) of (B, SIDE, SIDE, 3) uint8 pixels, all on the device."""
        cells, boxes = self._cells_and_boxes(pixels)
        return boxes, self._model.class_predictor(cells, concept.embedding.expand(len(cells), 1, -1))[0]

    def detect(self, image: Picture, concepts: Sequence[Concept], threshold: float = 0.5) -> Result:
        """Find concepts that compete, so that each box has its best one."""
        xyxy, logits = self.match(image, concepts)
        names = [str(i) if concept.name is None else concept.name for i, concept in enumerate(concepts)]
        return Result(_suppressed(xyxy, logits, threshold), names)

    def find_each(self, image: Picture, concepts: Sequence[Concept], threshold: float = 0.5) -> list[Result]:
        """Find each concept alone."""
        xyxy, logits = self.match(image, concepts)
        return [Result(_suppressed(xyxy, column[:, None], threshold), []) for column in logits.T]

    def _encode(self, image: Picture) -> tuple[Tensor, np.ndarray, tuple[int, int]]:
        """Return the features (1, N, C) and the boxes (N, 4) of the image's cells, and its size."""
        rgb = (Image.open(image) if isinstance(image, Path) else image).convert("RGB")
        cells, boxes = self._cells_and_boxes(upload([np.asarray(rgb.resize((SIDE, SIDE)))], self._model.device))
        centres, sizes = np.hsplit(boxes[0].cpu().numpy(), 2)
        return cells, np.c_[centres - sizes / 2, centres + sizes / 2].clip(0, 1) * (rgb.size * 2), rgb.size

    def _cells_and_boxes(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        pixels = (pixels / 255 - constant(MEAN, pixels.device)) / constant(STD, pixels.device)
        grid = self._model.image_embedder(pixels.permute(0, 3, 1, 2).to(self._model.dtype))[0].float()
        return grid.flatten(1, 2), self._model.box_predictor(grid.flatten(1, 2), grid)


def _suppressed(xyxy: np.ndarray, logits: np.ndarray, threshold: float) -> Boxes:
    """Give each box its best concept, and return those that survive suppression and score `threshold` or more."""
    boxes = Boxes.of(xyxy, logits.max(1), logits.argmax(1))
    boxes = boxes[[members[0] for members in nms_groups([boxes], NMS_IOU, -np.inf)]]
    scores = torch.from_numpy(boxes.scores).sigmoid().numpy()
    return Boxes(boxes.xyxy, scores, boxes.labels)[scores >= threshold]


if __name__ == "__main__":
    peer = OwlVit(*sys.argv[3:])
    print(peer.match(Path(sys.argv[1]), [peer.concept([(Path(sys.argv[2]), None)])]))
