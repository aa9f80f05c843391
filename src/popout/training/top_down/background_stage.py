"""He et al.'s stage 2: concepts against whole scenes, with their backgrounds and look-alikes, from boxes only."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.precision import mixed_precision
from popout.data.episodes import Episodes
from popout.modeling.detector import HeadOutputs, ImageFeatures
from popout.modeling.prompts import ExemplarPriors
from popout.modeling.refiner import Proposals
from popout.modeling.top_down import TopDown
from popout.structures.boxes import paired_iou
from popout.structures.grid_boxes import cell_coverage
from popout.training.loop import Curves, optimise
from popout.training.top_down.box_training import BoxTargets, box_error, train_box_head
from popout.training.top_down.feature_augmentation import strange_domain, swallowed
from popout.training.top_down.source import TrainingSource
from popout.training.top_down.targets import SceneTargets

SCENES = 2  # in a step
# For each source: the classes asked of a scene that lacks them. Mined classes are too loosely drawn for that.
ABSENT = {"labelled": 5, "composed": 2, "mined": 0}
PRESENT = {"labelled": 5, "composed": 5, "mined": 2}
ABSENT_WEIGHT = 2.0  # with ABSENT, it sets the odds at which a score of 0.5 is right half the time: about 1 to 7
PROPOSALS = 56  # for one concept in one scene


def train_boxes(heads: TopDown, courses: list[TrainingSource], epochs: float, rate: float) -> Curves:
    scenes = {lesson.key: course.episodes.scenes for course in courses for lesson in course.lessons}
    clear = [
        BoxTargets(s.key, s.shape, s.xyxy[~s.difficult], s.masks[~s.difficult]) for c in courses for s in c.lessons
    ]
    head, random = heads.detector.box_head, courses[0].episodes.random
    return train_box_head(
        head, clear, lambda key: scenes[key][key], heads.association.unit_patches, epochs, rate, random
    )


def train_background(heads: TopDown, courses: list[TrainingSource], epochs: float, rate: float) -> Curves:
    """Association and the box head stay as they are: the paper, too, protects stage 1 from stage 2."""
    for course in courses:
        course.describe(heads.association)
    taught = [(course, lesson) for course in courses for lesson in course.lessons if _asked(course, lesson)[1]]

    def losses() -> dict[str, Tensor]:
        chosen = courses[0].episodes.random.integers(len(taught), size=SCENES)
        heads.association.base_classes.hide(courses[0].episodes.forgotten_share())
        terms = torch.stack([_scene_losses(heads, *taught[i]) for i in chosen]).mean(0)
        return dict(zip(("presence", "saliency", "box", "instance", "refinement"), terms, strict=True))

    trained = [value for name, value in heads.detector.named_parameters() if not name.startswith("box_head.")]
    curves = optimise(
        "background", [*trained, *heads.refiner.parameters()], losses, epochs * len(taught) / SCENES, rate
    )
    heads.association.base_classes.hide(0)
    return curves


def _asked(course: TrainingSource, lesson: SceneTargets) -> tuple[list[str], list[str]]:
    """Classes in the scene, and those followed by some that are not."""
    episodes = course.episodes
    clear = {label for label, hard in zip(lesson.labels, lesson.difficult.tolist(), strict=True) if not hard}
    present = episodes.some(sorted(clear & episodes.pools.keys()), PRESENT[episodes.source])
    return present, present + episodes.others(set(lesson.labels), ABSENT[episodes.source])


def _scene_losses(heads: TopDown, course: TrainingSource, lesson: SceneTargets) -> Tensor:
    association, detector, episodes = heads.association, heads.detector, course.episodes
    view, (like, unlike), (present, asked) = episodes.scenes[lesson.key], episodes.counts(), _asked(course, lesson)
    rivals, device = [_rival(label, present, episodes) for label in asked] if unlike else asked, view.patches.device
    with torch.no_grad():
        with mixed_precision(device):
            attention_affinity = view.attention_affinity()
        if lesson.key not in course.predicted:
            course.predicted[lesson.key] = detector.predict_boxes(view, association, attention_affinity)
        predicted = course.predicted[lesson.key]
        if episodes.source != "mined":
            predicted = swallowed(predicted, lesson, episodes.random)
        domain = strange_domain(view.embedding, episodes.random)
        prompts, priors = course.concepts(
            association,
            np.stack([episodes.objects(label, like, lesson.key) for label in asked]),
            np.stack([episodes.objects(label, unlike, lesson.key) for label in rivals]),
            domain,
        )
    with mixed_precision(device):
        image = detector.image_features(view, association, attention_affinity, predicted, domain)
        outputs = detector(image, prompts, priors)
    there = (torch.arange(len(asked), device=device) < len(present)).float()
    weights = (there + ABSENT_WEIGHT * (1 - there)) / 4 * bool(ABSENT[episodes.source])
    presence = F.binary_cross_entropy_with_logits(
        outputs.presence_logits, there.expand(2, -1), weights, reduction="sum"
    )
    terms, settled = presence.new_zeros(4), HeadOutputs(*(value.detach() for value in vars(outputs).values()))
    for i, label in enumerate(present):
        mask, mask_weights, right, box_weights = _targets(lesson, label, predicted)
        mask_logits = F.binary_cross_entropy_with_logits(outputs.mask_logits[i], mask, mask_weights)
        box_logits = F.binary_cross_entropy_with_logits(outputs.box_logits[i], right, box_weights)
        terms = terms + torch.stack(
            [mask_logits, box_logits, *_refiner_losses(heads, image, settled, priors, i, lesson, label)]
        )
    return torch.cat([presence[None], terms])


def _refiner_losses(
    heads: TopDown,
    image: ImageFeatures,
    outputs: HeadOutputs,
    priors: ExemplarPriors,
    concept: int,
    lesson: SceneTargets,
    label: str,
) -> tuple[Tensor, Tensor]:
    made, of_class = heads.refiner.propose(image, outputs, priors, concept), _of_class(lesson, label)
    some = torch.randperm(len(made.seeds))[:PROPOSALS]
    proposals = Proposals(made.seeds[some], made.xyxy[some])
    boxes, logits = heads.refiner(image, outputs, priors, concept, proposals)
    overlap, nearest = paired_iou(proposals.xyxy[:, None], lesson.xyxy[of_class]).max(1)
    true, counted = lesson.xyxy[of_class][nearest], ~lesson.difficult[of_class][nearest] | (overlap < 0.3)
    right = ((paired_iou(boxes.detach(), true) - 0.35) / 0.35).clamp(0, 1)
    rating = F.binary_cross_entropy_with_logits(logits, right, counted.float(), reduction="sum")
    near = counted * (overlap > 0.25)
    return rating / (2 * len(near) + 20), (box_error(boxes, true) * near).sum() / (2 * near.sum() + 4)


def _of_class(lesson: SceneTargets, label: str) -> Tensor:
    return lesson.difficult.new_tensor([other == label for other in lesson.labels])


def _rival(label: str, present: list[str], episodes: Episodes) -> str:
    """The class of a concept's counter-examples: half the time, as users choose them, something else in the scene."""
    beside = [other for other in present if other != label and episodes.random.random() < 0.5]
    return episodes.some(beside or episodes.others([label], 1) or episodes.classes, 1)[0]


def _targets(lesson: SceneTargets, label: str, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each cell: whether it shows the class, whether its box is an instance, and the weight of each answer."""
    of_class = _of_class(lesson, label)
    wanted = of_class & ~lesson.difficult
    ignored = cell_coverage(lesson.xyxy[of_class & lesson.difficult], *lesson.shape).sum(0).clamp(max=1)
    inside, mask = cell_coverage(lesson.xyxy[wanted], *lesson.shape), lesson.masks[wanted].sum(0).clamp(max=1)
    counted = 1 - ignored * (1 - inside.amax(0))
    overlap = paired_iou(predicted, lesson.xyxy[wanted][:, None]).amax(0)
    right = ((overlap - 0.35) / 0.3).clamp(0, 1) * (0.5 + 0.5 * mask)
    # Cells in small boxes count for more, right or wrong, or a lone small instance would hardly matter.
    emphasis = (inside * (60 / inside.sum(1, keepdim=True)).clamp(1, 12)).amax(0).clamp(min=1)
    return mask, counted, right, counted * emphasis / emphasis.mean()
