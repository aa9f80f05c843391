"""He et al.'s stage 2: concepts against whole scenes, with their backgrounds and look-alikes, from boxes only."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.box_head import cover
from popout.encoders.encoder import fastest_dtype
from popout.top_down.association import Association
from popout.top_down.search import TopDown
from popout.training.box_training import BoxLesson, paired_iou, train_box_head
from popout.training.episodes import Episodes
from popout.training.feature_store import CropStore, SceneStore
from popout.training.loop import Curves, optimise
from popout.training.scene_lessons import SceneLesson

SCENES, ABSENT = 2, 5  # in a step, and the absent classes asked of each
ABSENT_WEIGHT = 2.0  # with ABSENT, it sets the odds at which a score of 0.5 is right half the time: about 1 to 7


def train_boxes(
    heads: TopDown,
    lessons: list[SceneLesson],
    scenes: SceneStore,
    epochs: float,
    rate: float,
    random: np.random.Generator,
) -> Curves:
    clear = [BoxLesson(s.key, s.shape, s.xyxy[~s.difficult], s.masks[~s.difficult]) for s in lessons]
    return train_box_head(
        "boxes",
        heads.detector.box_head,
        clear,
        lambda key: heads.association.unit_patches(scenes[key].patches),
        epochs,
        rate,
        random,
    )


def train_background(
    heads: TopDown,
    lessons: list[SceneLesson],
    scenes: SceneStore,
    crops: CropStore,
    episodes: Episodes,
    epochs: float,
    rate: float,
) -> Curves:
    """Association and the box head stay as they are: the paper, too, protects stage 1 from stage 2."""
    association, detector = heads.association, heads.detector
    random, descriptions = episodes.random, describe_all(association, crops)
    boxes: dict[str, tuple[Tensor, Tensor]] = {}
    halved = fastest_dtype(scenes.device) == torch.bfloat16

    def exemplars(labels: list[str], count: int, key: str) -> Tensor:
        objects = np.stack([episodes.objects(label, count, key) for label in labels])
        return descriptions[objects, episodes.copies_of(objects)].float()

    def scene_losses(lesson: SceneLesson) -> Tensor:
        view, (like, unlike) = scenes[lesson.key], episodes.counts()
        if lesson.key not in boxes:
            with torch.no_grad():
                boxes[lesson.key] = detector.box_head.predict(association.unit_patches(view.patches))
        clear = {label for label, hard in zip(lesson.labels, lesson.difficult, strict=True) if not hard}
        present = episodes.some([label for label in episodes.classes if label in clear], ABSENT)
        asked = present + episodes.some([label for label in episodes.classes if label not in lesson.labels], ABSENT)
        if not asked:
            return detector.presence[0].weight.sum().expand(3) * 0
        rivals = [_rival(label, present, episodes) for label in asked] if unlike else asked
        association.memory.forget(episodes.forgotten_share())
        prompts = association.prompts(exemplars(asked, like, lesson.key), exemplars(rivals, unlike, lesson.key))
        with torch.autocast(scenes.device.type, torch.bfloat16, halved):
            evidence = detector(detector.survey(view, association, boxes[lesson.key]), prompts)
        there = (torch.arange(len(asked), device=scenes.device) < len(present)).float()
        weights = there + ABSENT_WEIGHT * (1 - there)
        presence = F.binary_cross_entropy_with_logits(evidence.present, there, weights, reduction="sum") / 4
        on_object = box_right = 0 * presence
        for i, label in enumerate(present):
            mask, mask_weights, right, box_weights = _targets(lesson, label, boxes[lesson.key][0])
            on_object = on_object + F.binary_cross_entropy_with_logits(evidence.on_object[i], mask, mask_weights)
            box_right = box_right + F.binary_cross_entropy_with_logits(evidence.box_right[i], right, box_weights)
        return torch.stack([presence, on_object, box_right])

    def losses() -> dict[str, Tensor]:
        terms = torch.stack([scene_losses(lessons[i]) for i in random.integers(len(lessons), size=SCENES)]).mean(0)
        return dict(zip(("presence", "saliency", "box"), terms, strict=True))

    trained = [value for name, value in detector.named_parameters() if not name.startswith("box_head.")]
    curves = optimise("background", trained, losses, epochs * len(lessons) / SCENES, rate)
    association.memory.forget(0)
    return curves


@torch.no_grad()
def describe_all(association: Association, crops: CropStore) -> Tensor:
    """(objects, copies, rows, C), in half precision."""
    objects, copies = np.divmod(np.arange(len(crops.labels) * crops.copies), crops.copies)
    batches = (crops.read(objects[i : i + 32], copies[i : i + 32]) for i in range(0, len(objects), 32))
    return torch.cat([association.describe(batch).half() for batch in batches]).unflatten(0, (-1, crops.copies))


def _rival(label: str, present: list[str], episodes: Episodes) -> str:
    """The class of a concept's counter-examples: half the time, as users choose them, something else in the scene."""
    beside = [other for other in present if other != label and episodes.random.random() < 0.5]
    return episodes.some(beside or [other for other in episodes.classes if other != label], 1)[0]


def _targets(lesson: SceneLesson, label: str, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each cell: whether it shows the class, whether its box is an instance, and the weight of each answer."""
    of_class = lesson.difficult.new_tensor([other == label for other in lesson.labels])
    wanted = of_class & ~lesson.difficult
    ignored = cover(lesson.xyxy[of_class & lesson.difficult], *lesson.shape).sum(0).clamp(max=1)
    inside, mask = cover(lesson.xyxy[wanted], *lesson.shape), lesson.masks[wanted].sum(0).clamp(max=1)
    counted = 1 - ignored * (1 - inside.amax(0))
    overlap = paired_iou(predicted, lesson.xyxy[wanted][:, None])[0].amax(0)
    right = ((overlap - 0.35) / 0.35).clamp(0, 1) * (0.5 + 0.5 * mask)
    # Cells in small boxes count for more, right or wrong, or a small instance would hardly matter.
    emphasis = (inside * (60 / inside.sum(1, keepdim=True)).clamp(1, 12)).amax(0).clamp(min=1)
    return mask, counted, right, counted * emphasis
