"""Fitting the head to training views, of which only a bounded number are in memory at a time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.io.progress import track
from popout.modeling.closed_set import ClosedSetHead
from popout.structures.grid_boxes import clip_to_grid, pairwise_iou
from popout.structures.tensors import stacked
from popout.training.box_losses import jittered, per_view, proposer_losses, refiner_losses
from popout.training.checkpoint import Checkpoint
from popout.training.closed_set.views import Draw, TrainingView, ViewMaker
from popout.training.loop import Curves, optimise
from popout.training.muon import Muon

BUFFER = 400  # Views in memory, of about 1.4 MB each. Any further ones replace the oldest as training goes on,
REFILL = 16  # this many at a time.
VIEWS, BOXES = 3, 10  # Views in a step, and refined boxes in each.
BACKGROUND_SHARE = 0.3  # Of those boxes. They are drawn where the head is most wrong.
SAME_OBJECT_IOU = 0.35  # A box that overlaps an instance this much is refined towards it.
DECAY = 0.05
SAVE_SECONDS = 10


class ViewBuffer:
    """The views that training draws its batches from: a window that slides along a list of draws."""

    def __init__(self, maker: ViewMaker) -> None:
        self._maker, self._views = maker, dict[Draw, TrainingView]()
        self.views: list[TrainingView] = []

    def slide(self, draws: Sequence[Draw], progress: float) -> None:
        """Hold the views of those `draws` that are due when training has made this `progress`, from 0 to 1."""
        spare = max(0, len(draws) - BUFFER)
        # The last tenth of the steps gets no new views, since it would barely learn from them.
        first = min(spare, int(spare * progress / 0.9) // REFILL * REFILL) if progress < 0.9 else spare
        wanted = draws[first : first + BUFFER]
        for draw in self._views.keys() - set(wanted):
            del self._views[draw]
            self._maker.discard(draw)
        if missing := [draw for draw in wanted if draw not in self._views]:
            made = self._maker.make(missing)
            self._views |= dict(track(made, "Encoding", len(missing)) if len(missing) > 2 * REFILL else made)
        self.views = [self._views[draw] for draw in wanted]

    def batch(self, random: np.random.Generator) -> TrainingView:
        """Return up to VIEWS random views of one shape."""
        shape = self.views[random.integers(len(self.views))].cells.shape
        alike = [view for view in self.views if view.cells.shape == shape]
        return stacked([alike[i] for i in random.choice(len(alike), min(VIEWS, len(alike)), replace=False)])


def describe_data(head: ClosedSetHead, views: Sequence[TrainingView]) -> None:
    """Tell a new head the mean and the spread of the views' features, and of their objects' sizes and shapes."""
    cells = torch.cat([view.cells.flatten(0, 1)[::17] for view in views]).float()
    deviations = cells.std(0)
    head.mean.copy_(cells.mean(0))
    head.scale.copy_(1 / (deviations + 0.1 * deviations.mean()))
    xyxy = torch.cat([view.xyxy[view.weights > 0].unique(dim=0) for view in views])
    if len(xyxy):
        width, height = (xyxy[:, 2:] - xyxy[:, :2]).log().T
        sides, aspects = (width + height) / 2, width - height
        spreads = [min(3 * values.std(correction=0).item(), 2) for values in (sides, aspects)]
        # These are the channels of `Competition.size_priors`, for four exemplars from images of this size.
        head.prior.copy_(
            head.prior.new_tensor([sides.mean().item() - 1.5, aspects.mean().item(), 1, *spreads, 0, 1 / 4])
        )


def fit(
    name: str,
    head: ClosedSetHead,
    buffer: ViewBuffer,
    draws: Sequence[Draw],
    steps: int,
    rate: float,
    seed: int,
    work: Path,
) -> Curves:
    """Train the head on the views of `draws`. A killed run resumes from the checkpoint called `name` in `work`."""
    random = np.random.default_rng(seed)
    parameters = [one for part, one in head.named_parameters() if not part.startswith("crop_classifier")]

    def prepare(step: int) -> None:
        buffer.slide(draws, step / steps)
        torch.manual_seed(int(random.integers(2**31)))  # The checkpoint holds only NumPy's generator.

    checkpoint, optimiser = Checkpoint(work / name, head, random, SAVE_SECONDS), Muon(parameters, rate, DECAY)
    head.train()
    curves = optimise(
        name,
        parameters,
        lambda: _losses(head, buffer.batch(random)),
        steps,
        rate,
        checkpoint=checkpoint,
        optimiser=optimiser,
        before_step=prepare,
    )
    head.eval()
    return curves


def _losses(head: ClosedSetHead, views: TrainingView) -> dict[str, Tensor]:
    with mixed_precision(views.cells.device):
        proposals, class_logits = head(views.cells, views.maps.float())
    scores, proposed = proposer_losses(proposals, views.xyxy, views.weights, views.ignored).mean(1)
    classes = F.cross_entropy(class_logits.float().mT, views.labels, reduction="none", label_smoothing=0.02)
    losses = {"scores": 2 * scores, "proposed": proposed}
    losses["classes"] = per_view(views.weights * classes[:, None], views.weights).mean()

    weights, ignored, targets = views.weights[:, 0], views.ignored[:, 0], views.xyxy[:, 0]
    wrong = proposals.logits[:, 0].detach().sigmoid() ** 2 * ((weights == 0) & ~ignored)
    chances = F.normalize(weights, p=1).lerp(F.normalize(wrong, p=1), BACKGROUND_SHARE) + 1e-9
    drawn = chances.multinomial(BOXES, replacement=True)
    inside, boxes = weights.gather(1, drawn) > 0, proposals.xyxy[:, 0].detach().take_along_dim(drawn[..., None], 1)
    own = targets.take_along_dim(drawn[..., None], 1)
    boxes = clip_to_grid(jittered(boxes, own, inside), *views.maps.shape[-2:])
    # In a crowd, a box may have come to fit another instance better than its cell's own.
    overlaps, nearest = (pairwise_iou(boxes, targets) * (weights[:, None] > 0)).max(2)
    near = overlaps >= SAME_OBJECT_IOU
    wanted, valid = targets.take_along_dim(nearest[..., None], 1).where(near[..., None], own), inside | near
    with mixed_precision(boxes.device):
        refined = head.refine(views.pixels, proposals, boxes)
    each = refiner_losses(refined, head.refiner.bin_centres(boxes.flatten(0, 1)), wanted.flatten(0, 1), valid.flatten())
    known = (valid | ~ignored.gather(1, drawn)).flatten()
    return losses | {name: (values * known).mean() for name, values in each.items()}
