"""Training the network that snaps detections to SAM's masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.backbones.segmenter import Segmenter
from popout.config import ModelConfig
from popout.errors import InputError
from popout.inference.segmentation import segment
from popout.inference.snapping import SnapInputs, snapped
from popout.io.progress import track
from popout.modeling.ranker import Ranker
from popout.modeling.region_heads import RegionHeads
from popout.structures.boxes import Boxes, iou, nms, paired_iou
from popout.structures.scene import Scene
from popout.training.loop import Curves, optimise
from popout.training.regions.examples import Example
from popout.training.regions.ranker_stage import box_quality

BATCH, MAX_BOXES = 256, 16  # Boxes in a step, and from one view.


@dataclass(frozen=True)
class Snaps:
    """N detections that SAM has segmented."""

    choices: Tensor  # (N, 3, 4), from `SnapInputs`.
    features: Tensor  # (N, SNAP_FEATURES)
    true: Tensor  # (N, 4), the nearest instance of each one's concept, or an empty box if a better detection has it.


@torch.no_grad()
def segment_detections(
    heads: RegionHeads, segmenter: Segmenter, examples: Sequence[Example], config: ModelConfig
) -> Snaps:
    """Search each example with the trained heads, and segment its likelier detections."""
    inputs_of, parts = SnapInputs(segmenter), []
    for example in track(examples, "Segmenting detections"):
        inputs, truth = example.of(range(len(example.stored.priors)))
        source, shape = example.source, inputs.view.shape[1:]
        assert source
        xyxy, features = heads.regions(inputs, mixed_precision(inputs.view.device))
        scores, labels = (part.cpu().numpy() for part in heads.ranker(features)[..., 0].sigmoid().max(1))
        boxes = Boxes(source.view.to_pixels(xyxy.cpu().numpy(), shape), scores, labels)
        boxes = boxes[nms(boxes, config.search.nms_iou, config.segmenter.min_snapped_score)]
        true = source.view.to_pixels(truth.xyxy.cpu().numpy(), shape, clip=False)
        if not len(boxes) or not len(true):
            continue
        overlaps = iou(boxes.xyxy, true) * (boxes.labels[:, None] == truth.concepts.cpu().numpy())
        nearest, taken = overlaps.argmax(1), overlaps.max(1) > 0.5
        first = [not (taken[:i] & (nearest[:i] == number)).any() for i, number in enumerate(nearest)]
        wanted = true[nearest] * ((overlaps.max(1) > 0.1) & first)[:, None]
        kept = torch.randperm(len(boxes))[:MAX_BOXES].sort().values.numpy()
        kept = kept[~(truth.difficult.cpu().numpy()[nearest] & wanted.any(1))[kept]]
        if len(kept):
            found = segment(segmenter, Scene(source.raster), boxes.xyxy[kept])
            parts.append((*inputs_of(boxes[kept], found, source.contexts), torch.from_numpy(wanted[kept]).float()))
    if not parts:
        raise InputError("the snapper has nothing to learn from, since nothing was detected; train on more views")
    return Snaps(*(torch.cat(column).to(segmenter.device) for column in zip(*parts, strict=True)))


def train_snapper(snapper: Ranker, snaps: Snaps, steps: int, rate: float, positive_weight: float) -> Curves:
    """Train the snapping network, and return the curves of its losses. See `train_ranker` for `positive_weight`."""
    snapper.standardise(snaps.features)
    weight = snaps.features.new_tensor(positive_weight)

    def losses() -> dict[str, Tensor]:
        drawn = torch.randint(len(snaps.true), (BATCH,))
        xyxy, logits = snapped(snaps.choices[drawn], snaps.features[drawn], outputs := snapper(snaps.features[drawn]))
        overlaps = paired_iou(xyxy, snaps.true[drawn])
        scores = F.binary_cross_entropy_with_logits(logits, box_quality(overlaps.detach()), pos_weight=weight)
        return {"scores": scores + 0.01 * outputs[:, 0].square().mean(), "boxes": 10 * (1 - overlaps).mean()}

    curves = optimise("snapper", snapper.train().parameters(), losses, steps, rate, decay=0.1)
    snapper.eval()
    return curves
