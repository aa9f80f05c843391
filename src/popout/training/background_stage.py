"""He et al.'s stage 2: concepts against whole scenes, with their backgrounds and look-alikes, from boxes only."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.box_head import cover
from popout.encoders.encoder import mixed_precision
from popout.top_down.association import Association, Crops, within
from popout.top_down.heads import TopDown
from popout.top_down.prompts import Prompts, Setting
from popout.training.box_training import BoxLesson, paired_iou, train_box_head
from popout.training.episodes import Episodes
from popout.training.loop import Curves, optimise
from popout.training.scene_lessons import SceneLesson

SCENES = 2  # in a step
ABSENT = {False: 5, True: 2}  # classes asked of a photograph that lacks them, and of a composed scene
ABSENT_WEIGHT = 2.0  # with ABSENT, it sets the odds at which a score of 0.5 is right half the time: about 1 to 7
BOXED_SHARE = {False: 0.25, True: 0.6}  # of episodes whose exemplars are boxes in scenes, not bare crops
SIZED_SHARE = 0.7  # of those, whose sizes count too
BATCH = 32


@dataclass
class Course:
    """One source's scenes, and its objects as exemplars."""

    episodes: Episodes
    lessons: list[SceneLesson]
    predicted: dict[str, Tensor] = field(default_factory=dict)  # by the box head, once for each scene

    @torch.no_grad()
    def describe(self, association: Association) -> None:
        crops, scenes = self.episodes.crops, self.episodes.scenes
        objects, copies = np.divmod(np.arange(len(crops.labels) * crops.copies), crops.copies)
        batches = (crops.read(objects[i : i + BATCH], copies[i : i + BATCH]) for i in range(0, len(objects), BATCH))
        self._cropped = torch.cat([association.describe(batch).half() for batch in batches]).unflatten(
            0, (-1, crops.copies)
        )
        in_place, sides = [], []
        for source, box in zip(crops.sources, crops.boxes, strict=True):
            view = scenes[source]
            in_place.append(association.appearance(Crops.of([within(view, box)])))
            sides.append((box[2:] - box[:2]) * view.shape[::-1])
        self._in_place, self._colours = (torch.cat(column) for column in zip(*in_place, strict=True))
        self._log_sides = self._in_place.new_tensor(np.log(sides))

    def concepts(
        self, association: Association, like: np.ndarray, unlike: np.ndarray, boxed: bool
    ) -> tuple[Prompts, Setting]:
        """From the numbers of the objects that are each concept's exemplars (M, K) and counter-examples (M, U)."""
        prompts = association.prompts(*(self._cropped[o, self.episodes.copies_of(o)].float() for o in (like, unlike)))
        width, height = self._log_sides[like].unbind(-1)
        means = (self._in_place[like], self._in_place[unlike]) if boxed else prompts.means
        sized = boxed and self.episodes.random.random() < SIZED_SHARE
        return prompts, Setting(
            means, self._colours[like], width - height, ((width + height) / 2)[:, : like.shape[1] * sized]
        )


def train_boxes(heads: TopDown, courses: list[Course], epochs: float, rate: float) -> Curves:
    scenes = {lesson.key: course.episodes.scenes for course in courses for lesson in course.lessons}
    clear = [BoxLesson(s.key, s.shape, s.xyxy[~s.difficult], s.masks[~s.difficult]) for c in courses for s in c.lessons]

    def unit_patches(key: str) -> Tensor:
        return heads.association.unit_patches(scenes[key][key].patches)

    return train_box_head(
        "boxes", heads.detector.box_head, clear, unit_patches, epochs, rate, courses[0].episodes.random
    )


def train_background(heads: TopDown, courses: list[Course], epochs: float, rate: float) -> Curves:
    """Association and the box head stay as they are: the paper, too, protects stage 1 from stage 2."""
    for course in courses:
        course.describe(heads.association)
    taught = [(course, lesson) for course in courses for lesson in course.lessons if _asked(course, lesson)[1]]

    def losses() -> dict[str, Tensor]:
        chosen = courses[0].episodes.random.integers(len(taught), size=SCENES)
        terms = torch.stack([_scene_losses(heads, *taught[i]) for i in chosen]).mean(0)
        return dict(zip(("presence", "saliency", "box"), terms, strict=True))

    trained = [value for name, value in heads.detector.named_parameters() if not name.startswith("box_head.")]
    return optimise("background", trained, losses, epochs * len(taught) / SCENES, rate)


def _asked(course: Course, lesson: SceneLesson) -> tuple[list[str], list[str]]:
    """Classes in the scene, and those followed by some that are not."""
    episodes = course.episodes
    clear = {label for label, hard in zip(lesson.labels, lesson.difficult.tolist(), strict=True) if not hard}
    present = episodes.some(sorted(clear & episodes.pools.keys()), 5)
    return present, present + episodes.others(set(lesson.labels), ABSENT[episodes.composed])


def _scene_losses(heads: TopDown, course: Course, lesson: SceneLesson) -> Tensor:
    association, detector, episodes = heads.association, heads.detector, course.episodes
    view, (like, unlike), (present, asked) = episodes.scenes[lesson.key], episodes.counts(), _asked(course, lesson)
    if lesson.key not in course.predicted:
        with torch.no_grad():
            course.predicted[lesson.key] = detector.box_head.predict(association.unit_patches(view.patches))[0]
    rivals = [_rival(label, present, episodes) for label in asked] if unlike else asked
    with torch.no_grad():
        concepts = course.concepts(
            association,
            np.stack([episodes.objects(label, like, lesson.key) for label in asked]),
            np.stack([episodes.objects(label, unlike, lesson.key) for label in rivals]),
            boxed=episodes.random.random() < BOXED_SHARE[episodes.composed],
        )
    device = view.patches.device
    with mixed_precision(device):
        evidence = detector(detector.survey(view, association, course.predicted[lesson.key]), *concepts)
    there = (torch.arange(len(asked), device=device) < len(present)).float()
    presence = (
        F.binary_cross_entropy_with_logits(
            evidence.opinions, there.expand(2, -1), there + ABSENT_WEIGHT * (1 - there), reduction="sum"
        )
        / 4
    )
    on_object = box_right = 0 * presence
    for i, label in enumerate(present):
        mask, mask_weights, right, box_weights = _targets(lesson, label, course.predicted[lesson.key])
        on_object = on_object + F.binary_cross_entropy_with_logits(evidence.on_object[i], mask, mask_weights)
        box_right = box_right + F.binary_cross_entropy_with_logits(evidence.box_right[i], right, box_weights)
    return torch.stack([presence, on_object, box_right])


def _rival(label: str, present: list[str], episodes: Episodes) -> str:
    """The class of a concept's counter-examples: half the time, as users choose them, something else in the scene."""
    beside = [other for other in present if other != label and episodes.random.random() < 0.5]
    return episodes.some(beside or episodes.others([label], 1) or episodes.classes, 1)[0]


def _targets(lesson: SceneLesson, label: str, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each cell: whether it shows the class, whether its box is an instance, and the weight of each answer."""
    of_class = lesson.difficult.new_tensor([other == label for other in lesson.labels])
    wanted = of_class & ~lesson.difficult
    ignored = cover(lesson.xyxy[of_class & lesson.difficult], *lesson.shape).sum(0).clamp(max=1)
    inside, mask = cover(lesson.xyxy[wanted], *lesson.shape), lesson.masks[wanted].sum(0).clamp(max=1)
    counted = 1 - ignored * (1 - inside.amax(0))
    overlap = paired_iou(predicted, lesson.xyxy[wanted][:, None])[0].amax(0)
    right = ((overlap - 0.35) / 0.3).clamp(0, 1) * (0.5 + 0.5 * mask)
    # Cells in small boxes count for more, right or wrong, or a lone small instance would hardly matter.
    emphasis = (inside * (60 / inside.sum(1, keepdim=True)).clamp(1, 12)).amax(0).clamp(min=1)
    return mask, counted, right, counted * emphasis / emphasis.mean()
