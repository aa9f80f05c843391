"""He et al.'s stage 2: training the detector on whole scenes, with their backgrounds and look-alikes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.data.episodes import Episodes
from popout.modeling.top_down import TopDown
from popout.structures.boxes import paired_iou
from popout.structures.grid_boxes import cell_coverage
from popout.training.loop import Curves, optimise
from popout.training.top_down.box_training import BoxTargets, train_box_head
from popout.training.top_down.feature_augmentation import domain_shift, merge_small_objects
from popout.training.top_down.source import TrainingSource
from popout.training.top_down.targets import SceneTargets

SCENES = 2  # Scenes in one step.
# The most classes that a scene is searched for, of those that it lacks and of those that it shows. Mined labels are too
# incomplete to say that a class is absent.
ABSENT = {"labelled": 5, "composed": 2, "mined": 0}
PRESENT = {"labelled": 5, "composed": 5, "mined": 2}
ABSENT_WEIGHT = 2.0  # With ABSENT, this calibrates scores for a class that about one image in eight shows.


def train_boxes(heads: TopDown, sources: list[TrainingSource], epochs: float, rate: float) -> Curves:
    """Train the box head on the objects of all `sources` that aren't marked difficult. Return its loss curve."""
    scenes = {targets.key: source.episodes.scenes for source in sources for targets in source.targets}
    clear = [
        BoxTargets(s.key, s.shape, s.xyxy[~s.difficult], s.masks[~s.difficult])
        for source in sources
        for s in source.targets
    ]
    head, random = heads.detector.box_head, sources[0].episodes.random
    return train_box_head(
        head, clear, lambda key: scenes[key][key], heads.association.unit_patches, epochs, rate, random
    )


def train_background(heads: TopDown, sources: list[TrainingSource], epochs: float, rate: float) -> Curves:
    """Train the detector at this learning `rate`, and return the loss curves.

    The association and box heads are frozen. The paper, too, protects stage 1 from stage 2.
    """
    for source in sources:
        source.describe(heads.association)
    examples = [
        (source, targets) for source in sources for targets in source.targets if _draw_classes(source, targets)[1]
    ]

    def losses() -> dict[str, Tensor]:
        chosen = sources[0].episodes.random.integers(len(examples), size=SCENES)
        heads.association.base_classes.hide(sources[0].episodes.hidden_share())
        terms = torch.stack([_scene_losses(heads, *examples[i]) for i in chosen]).mean(0)
        return dict(zip(("presence", "saliency", "box"), terms, strict=True))

    trained = [value for name, value in heads.detector.named_parameters() if not name.startswith("box_head.")]
    curves = optimise("background", trained, losses, epochs * len(examples) / SCENES, rate)
    heads.association.base_classes.hide(0)
    return curves


def _draw_classes(source: TrainingSource, targets: SceneTargets) -> tuple[list[str], list[str]]:
    """Draw some classes that the scene shows. Return them, and then them followed by some that it lacks."""
    episodes = source.episodes
    clear = {label for label, hard in zip(targets.labels, targets.difficult.tolist(), strict=True) if not hard}
    present = episodes.some(sorted(clear & episodes.pools.keys()), PRESENT[episodes.source])
    return present, present + episodes.others(set(targets.labels), ABSENT[episodes.source])


def _scene_losses(heads: TopDown, source: TrainingSource, targets: SceneTargets) -> Tensor:
    """Return the presence, saliency, box, instance and refinement losses (5,) of one scene."""
    association, detector, episodes = heads.association, heads.detector, source.episodes
    view, (like, unlike), (present, asked) = (
        episodes.scenes[targets.key],
        episodes.counts(),
        _draw_classes(source, targets),
    )
    negatives, device = (
        [_negative_class(label, present, episodes) for label in asked] if unlike else asked,
        view.patches.device,
    )
    with torch.no_grad():
        with mixed_precision(device):
            attention_affinity = view.attention_affinity()
        if targets.key not in source.predicted:
            source.predicted[targets.key] = detector.predict_boxes(view, association, attention_affinity)
        predicted = source.predicted[targets.key]
        if episodes.source != "mined":
            predicted = merge_small_objects(predicted, targets, episodes.random)
        domain = domain_shift(view.embedding, episodes.random)
        prompts, priors = source.concepts(
            association,
            np.stack([episodes.objects(label, like, targets.key) for label in asked]),
            np.stack([episodes.objects(label, unlike, targets.key) for label in negatives]),
            domain,
        )
    with mixed_precision(device):
        image = detector.image_features(view, association, attention_affinity, predicted, domain)
        outputs = detector(image, prompts, priors)
    is_present = (torch.arange(len(asked), device=device) < len(present)).float()
    weights = (is_present + ABSENT_WEIGHT * (1 - is_present)) / 4 * bool(ABSENT[episodes.source])
    presence = F.binary_cross_entropy_with_logits(
        outputs.presence_logits, is_present.expand(2, -1), weights, reduction="sum"
    )
    terms = presence.new_zeros(2)
    for i, label in enumerate(present):
        mask, mask_weights, right, box_weights = _cell_targets(targets, label, predicted)
        mask_logits = F.binary_cross_entropy_with_logits(outputs.mask_logits[i], mask, mask_weights)
        box_logits = F.binary_cross_entropy_with_logits(outputs.box_logits[i], right, box_weights)
        terms = terms + torch.stack([mask_logits, box_logits])
    return torch.cat([presence[None], terms])


def _of_class(targets: SceneTargets, label: str) -> Tensor:
    return targets.difficult.new_tensor([other == label for other in targets.labels])


def _negative_class(label: str, present: list[str], episodes: Episodes) -> str:
    """Draw the class of a concept's counter-examples: often, as users choose them, another one in the scene."""
    beside = [other for other in present if other != label and episodes.random.random() < 0.5]
    return episodes.some(beside or episodes.others([label], 1) or episodes.classes, 1)[0]


def _cell_targets(targets: SceneTargets, label: str, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return four vectors (N,): whether each cell shows the class, a weight, whether its box is right, a weight."""
    of_class = _of_class(targets, label)
    wanted = of_class & ~targets.difficult
    ignored = cell_coverage(targets.xyxy[of_class & targets.difficult], *targets.shape).sum(0).clamp(max=1)
    inside, mask = cell_coverage(targets.xyxy[wanted], *targets.shape), targets.masks[wanted].sum(0).clamp(max=1)
    counted = 1 - ignored * (1 - inside.amax(0))
    overlap = paired_iou(predicted, targets.xyxy[wanted][:, None]).amax(0)
    right = ((overlap - 0.35) / 0.3).clamp(0, 1) * (0.5 + 0.5 * mask)
    # Cells in small boxes count for more, right or wrong, or a lone small instance would hardly matter.
    emphasis = (inside * (60 / inside.sum(1, keepdim=True)).clamp(1, 12)).amax(0).clamp(min=1)
    return mask, counted, right, counted * emphasis / emphasis.mean()
