"""Learning the margin that a user leaves around objects, by searching for each boxed exemplar with the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from popout.config import ModelConfig, SearchConfig
from popout.inference.top_down.sought import Sought
from popout.inference.top_down.support import EncodedExemplar, SupportFeatures
from popout.inference.top_down.view_search import Views, ViewSearch
from popout.inference.views import PatchScene
from popout.modeling.region_heads import RegionHeads
from popout.modeling.top_down import TopDown
from popout.structures.boxes import Boxes, iou, side


def measure_margin(
    exemplar: EncodedExemplar,
    scene: PatchScene,
    concept: Sequence[EncodedExemplar],
    heads: TopDown,
    region_heads: RegionHeads,
    config: ModelConfig,
) -> np.ndarray | None:
    """Search the `scene` of a boxed exemplar with the rest of its `concept`, and return None if that misses it.

    Otherwise return how far the drawn box reaches beyond each side of the found one, as shares (2,) of its size.
    """
    context = exemplar.context
    assert context
    drawn, views = np.multiply(context.shares, scene.shape(scene.whole)[::-1] * 2), Views.of([(scene, scene.whole)])
    # The scene may be a resized part of its image, and the exemplars' sizes are in pixels of the whole.
    scales = views.scales.new_tensor([[context.image_side, context.box_side / side(tuple(drawn))]]).log()
    others = SupportFeatures.of([one for one in concept if one is not exemplar] or [exemplar], [], heads.association)
    search = ViewSearch(replace(views, scales=scales), heads, config)
    (ranked,) = search.rank(Sought.of([[others]], config.tiling), region_heads)
    xyxy, scores = (values[ranked.valid].cpu().numpy() for values in (ranked.xyxy, ranked.scores))
    if not (near := iou(drawn[None], xyxy)[0] > config.search.margin_iou).any():
        return None
    found = xyxy[near][scores[near].argmax()]
    return ((drawn[2:] - drawn[:2]) / (found[2:] - found[:2]) - 1) / 2


def agreed_margins(margins: Sequence[np.ndarray], config: SearchConfig) -> np.ndarray:
    """Return the median (2,) of some exemplars' `margins`, shrunk towards 0 as far as chance could explain it."""
    if not margins:
        return np.zeros(2)
    spread = np.var(margins, 0, ddof=1) if len(margins) > 1 else config.margin_noise**2
    median, error = np.median(margins, 0), (spread + config.margin_noise**2) / len(margins)
    return median * (1 - error / (median**2 + 1e-9)).clip(min=0)


def with_margins(boxes: Boxes, margins: np.ndarray, size: tuple[int, int]) -> Boxes:
    """Grow each box by the `margins` (M, 2) of its concept, within an image of this `size`."""
    growth = margins[boxes.labels] * (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2])
    return replace(boxes, xyxy=(boxes.xyxy + np.c_[-growth, growth]).clip(0, size * 2).astype(np.float32))
