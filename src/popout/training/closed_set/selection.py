"""Letting the held-out images decide how far to trust the trained head, and where to put the threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from popout.config import ClosedSetConfig
from popout.evaluation.coco import box_metrics, rank, true_boxes
from popout.evaluation.scores import score_classes
from popout.inference.closed_set.blending import blend
from popout.inference.closed_set.detector import EXEMPLAR_THRESHOLD
from popout.inference.closed_set.head_search import HeadSearch
from popout.inference.top_down.search import Searcher
from popout.inference.top_down.view_plan import expected_side
from popout.inference.views import PatchScene
from popout.io.images import read_image
from popout.io.progress import track
from popout.structures.boxes import Boxes, iou, side
from popout.structures.concept import Concept
from popout.structures.tiles import plan_levels
from popout.training.closed_set.images import LabelledImage, count_boxes

# The head's shares that are tried where it doesn't clearly beat the exemplars, each with its head start in margins. A
# blend is seldom far from the best, so the exemplars alone must win clearly.
HEAD_SHARES = {1.0: 0.5, 0.7: 0.5, 0.4: 0.0, 0.0: -1.0}
MARGIN = 15  # A margin is this many points, over the root of the number of held-out objects.
MIN_OBJECTS, CAUTIOUS_SHARE = 4, 0.4  # Fewer held-out objects than this prove nothing, and the head gets that share.
EXCELLENT = 92  # With this AP50 on the held-out images, the head isn't compared with the exemplars at all.
SHIFT_OBJECTS = 40  # With this many held-out objects, the threshold moves half of the way to their best one.
UNLABELLED_SHARE, MIN_UNLABELLED = 0.2, 3  # So many sure boxes on nothing, for each labelled object, get a warning.


@dataclass(frozen=True)
class Choice:
    """How the model is to find its classes, and what it then found on the held-out images."""

    config: ClosedSetConfig
    predictions: list[Boxes]


def choose(
    head: HeadSearch,
    searcher: Searcher,
    concepts: list[Concept],
    images: Sequence[LabelledImage],
    config: ClosedSetConfig,
    views: float,
) -> Choice:
    """Blend the head with the search from exemplars in the share that does best on the held-out `images`.

    That search can take many tiles, so the comparison stops at the image that brings it to this many `views`. If it
    favours the head alone, the rest of the images are scored too.
    """
    names, own = [str(concept.name) for concept in concepts], np.ones(len(concepts), bool)
    truths, nms_iou = [image.instances for image in images], searcher.config.search.nms_iou

    def scene(image: LabelledImage) -> PatchScene:
        return PatchScene(read_image(image.path), searcher.encoder)

    def blended(share: float, shift: float = 0) -> list[Boxes]:
        tried, others = replace(config, head_share=share, logit_shift=shift), searched
        if share == 1:
            others = [Boxes.of([], [])] * len(trained)
        return [blend(one, other, own, tried, nms_iou) for one, other in zip(trained, others, strict=False)]

    trained = [head([(one, head.plan(one))])[0] for one in map(scene, track(images, "Scoring the head"))]
    share, searched = 1.0, list[Boxes]()
    if count_boxes(images).total() < MIN_OBJECTS or box_metrics(trained, truths, names)["ap50"] < EXCELLENT:
        compared = _affordable(images, concepts, searcher, views)
        scenes = map(scene, track(compared, "Scoring the exemplars"))
        searched = [searcher.detect(one, concepts, EXEMPLAR_THRESHOLD).boxes for one in scenes]
        count, objects = len(compared), count_boxes(compared).total()

        metrics = {tried: box_metrics(blended(tried)[:count], truths[:count], names) for tried in HEAD_SHARES}
        share = best_share({tried: (2 * m["ap50"] + m["ap75"]) / 3 for tried, m in metrics.items()}, objects)
    predictions = blended(share)
    _, mean = score_classes(rank(predictions, truths[: len(predictions)], names), 0.5)
    shift = -float(logit(mean.suggested_threshold)) * mean.objects / (mean.objects + SHIFT_OBJECTS)
    return Choice(replace(config, head_share=share, logit_shift=round(shift, 3)), blended(share, shift))


def best_share(qualities: Mapping[float, float], objects: int) -> float:
    """Choose the head's share from the quality in points that each of HEAD_SHARES has on this many held-out `objects`.

    A head that beats the exemplars by a margin works alone. A blend may look better still on a few images, but on
    fresh ones it is no better, and takes several times as long.
    """
    if objects < MIN_OBJECTS:
        return CAUTIOUS_SHARE
    margin = MARGIN / objects**0.5
    if qualities[1] >= qualities[0] + margin:
        return 1.0
    return max(HEAD_SHARES, key=lambda share: qualities[share] + margin * HEAD_SHARES[share])


def _affordable(
    images: Sequence[LabelledImage], concepts: list[Concept], searcher: Searcher, views: float
) -> Sequence[LabelledImage]:
    """Return the first of the images, until they show enough objects and their search takes this many `views`."""
    contexts, tiling = [[e.context for e in c.like if e.context] for c in concepts], searcher.config.tiling
    for count, image in enumerate(images, 1):
        smallest = min(expected_side(some, side((0, 0, *image.size)), tiling) for some in contexts)
        views -= 1 + sum(map(len, plan_levels(*image.size, smallest, tiling)))
        if views <= 0 and count_boxes(images[:count]).total() >= MIN_OBJECTS:
            return images[:count]
    return images


def unlabelled_objects(predictions: Sequence[Boxes], images: Sequence[LabelledImage]) -> dict[LabelledImage, int]:
    """Count the sure boxes that lie on no labelled object, in each image that has any, unless they are few in all.

    A box is sure if it scores as high as the median box that does lie on one. Training on partly labelled images lowers
    all the scores, so no fixed threshold would do.
    """
    pairs = list(zip(predictions, images, strict=False))
    overlaps = [iou(boxes.xyxy, true_boxes(image.instances)[0]).max(1, initial=0) for boxes, image in pairs]
    right = np.concatenate([boxes.scores[some >= 0.5] for (boxes, _), some in zip(pairs, overlaps, strict=True)])
    sure, counts = max(np.median(right), 0.3) if len(right) else 1, {}
    for (boxes, image), some in zip(pairs, overlaps, strict=True):
        if count := int(((some < 0.1) & (boxes.scores >= sure)).sum()):
            counts[image] = count
    labelled = count_boxes([image for _, image in pairs]).total()
    return counts if sum(counts.values()) >= max(MIN_UNLABELLED, UNLABELLED_SHARE * labelled) else {}
