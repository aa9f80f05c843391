"""Training the head's crop classifier, and weighing its opinion of a box's class against the cells'."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from popout.modeling.closed_set import ClosedSetHead, box_crops
from popout.training.closed_set.orientation import Turns
from popout.training.closed_set.views import TrainingView
from popout.training.loop import Curves, optimise
from popout.training.muon import Muon

BATCH, RATE, DECAY = 48, 0.01, 0.05
CROPS_PER_VIEW = 20
JITTER = 0.07  # The deviation of a crop's edges, as a share of its box's side.
CELL_WEIGHTS, CROP_WEIGHTS = (1, 0.7, 0.5, 0.3), (0, 0.25, 0.5, 1, 1.5)  # Those that are tried.
# Crops get a say only if they mend the classes of this share of the held-out objects. Where the cells are right,
# any agreement would raise the likelihood, and prove nothing about harder objects.
MIN_MENDED = 0.05


def _objects(view: TrainingView) -> tuple[Tensor, Tensor]:
    """Return the boxes (T, 4) and the classes (T,) of the instances in a view."""
    rows = torch.cat([view.xyxy[0], view.labels[:, None]], 1)[view.weights[0] > 0].unique(dim=0)
    return rows[:, :4], rows[:, 4].long()


def fit_crops(
    name: str, head: ClosedSetHead, views: Sequence[TrainingView], turns: Turns, steps: float, seed: int
) -> Curves:
    """Train `head.crop_classifier` on crops of the views' instances, and return its curve under this `name`."""
    torch.manual_seed(seed)
    network, parts = head.crop_classifier, []
    for view in views:
        xyxy, labels = _objects(view)
        if len(labels):
            chosen = torch.randint(len(labels), (min(4 * len(labels), CROPS_PER_VIEW),), device=labels.device)
            xyxy = xyxy[chosen] + JITTER * torch.randn_like(xyxy[chosen]) * (xyxy[:, 2:] - xyxy[:, :2])[chosen].tile(2)
            crops = box_crops(view.pixels[None], xyxy[None], view.maps.shape[1:])
            parts.append((crops, labels[chosen]))
    if not network or not parts:
        return {}
    crops, labels = map(torch.cat, zip(*parts, strict=True))
    chances = labels.bincount()[labels] ** -0.5  # Rare classes come up more often than they occur.

    def losses() -> dict[str, Tensor]:
        drawn = chances.multinomial(BATCH, replacement=True)
        mirrored, quarters = (torch.randint(count, (), device="cpu").item() for count in (2, 4))
        batch = crops[drawn].flip([3] if mirrored and turns.mirror else []).rot90(int(quarters * turns.rotate), (2, 3))
        logits = network(batch)
        return {"classes": F.cross_entropy(logits, labels[drawn], label_smoothing=0.05)}

    optimiser = Muon(network.parameters(), RATE, DECAY)
    network.train()
    curves = optimise(name, network.parameters(), losses, steps, RATE, optimiser=optimiser)
    network.eval()
    return curves


@torch.no_grad()
def weigh_opinions(head: ClosedSetHead, views: Sequence[TrainingView]) -> None:
    """Set `head.class_weights` to those that best predict the classes of the instances in held-out `views`.

    Crops tell look-alikes apart where a small detail decides, but mislead where a class's objects vary.
    """
    opinions, classes = [], []
    for view in views:
        xyxy, labels = _objects(view)
        if len(labels):
            proposals, cell_logits = head(view.cells[None], view.maps[None].float())
            opinions.append(head.class_logits(proposals, cell_logits, view.pixels[None], xyxy[None])[0])
            classes.append(labels)
    if opinions:
        tried = head.class_weights.new_tensor([(cells, crops) for cells in CELL_WEIGHTS for crops in CROP_WEIGHTS])
        logits, labels = torch.cat(opinions) @ tried.T, torch.cat(classes)[:, None].expand(-1, len(tried))
        losses, errors = F.cross_entropy(logits, labels, reduction="none"), (logits.argmax(1) != labels).float().mean(0)
        if (better := errors <= errors[0] - MIN_MENDED).any():
            head.class_weights.copy_(tried[losses.mean(0).where(better, torch.inf).argmin()])
