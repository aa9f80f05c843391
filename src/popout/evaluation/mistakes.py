"""What a model gets wrong at one threshold: a confusion matrix, and its worst misses and false boxes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from popout.evaluation.coco import FALSE, MIN_IOUS, match, true_boxes
from popout.io.labels.entry import Instance
from popout.structures.boxes import Boxes, area, iou

HIT = MIN_IOUS[:1]
NEAR = 0.1  # A wrong box is explained by an object that it overlaps by this IoU.
MAX_PER_IMAGE = 3  # Mistakes from one image go to the back of the list after this many.


@dataclass(frozen=True)
class Mistake:
    """A missed object or a false box."""

    image: int
    label: str
    true: np.ndarray | None  # The xyxy of the missed object, or of the object that explains the false box.
    predicted: np.ndarray | None  # The xyxy of the false box, or of the box that came nearest to the missed object.
    caption: str
    severity: tuple[float, ...]  # Higher is worse.


@dataclass
class Mistakes:
    """All mistakes on some images, at IoU 0.5."""

    # Counts by true class (rows) and predicted class. The last row is for no object, and the last column for no box.
    confusion: np.ndarray
    misses: list[Mistake] = field(default_factory=list)
    false_boxes: list[Mistake] = field(default_factory=list)


def find_mistakes(
    predictions: Sequence[Boxes], truths: Sequence[Sequence[Instance]], names: Sequence[str], threshold: float
) -> Mistakes:
    """Compare the boxes that score `threshold` or more with the objects. The arguments are as for `coco.rank`."""
    mistakes = Mistakes(np.zeros((len(names) + 1,) * 2, np.int64))
    for image, (boxes, instances) in enumerate(zip(predictions, truths, strict=True)):
        boxes = boxes[np.argsort(-boxes.scores, kind="stable")]
        kept, missed = boxes[boxes.scores >= threshold], list[Instance]()
        is_false = np.ones(len(kept), bool)
        for name in sorted({instance.label for instance in instances}.intersection(names)):
            number, objects = names.index(name), [instance for instance in instances if instance.label == name]
            (claims,) = match(kept.xyxy[kept.labels == number], *true_boxes(objects), HIT)
            is_false[kept.labels == number] = claims == FALSE
            mistakes.confusion[number, number] += np.count_nonzero(claims >= 0)
            missed += [one for i, one in enumerate(objects) if i not in claims and not one.difficult]
        false = kept[is_false]
        (claims,) = match(false.xyxy, *true_boxes(missed), HIT)  # These pairs differ in class.
        rows = np.array([names.index(one.label) for one in missed] + [-1])  # FALSE indexes the last.
        np.add.at(mistakes.confusion, (rows[claims], false.labels), 1)
        np.add.at(mistakes.confusion[:, -1], np.delete(rows[:-1], claims[claims >= 0]), 1)
        mistakes.misses += [_miss(image, one, boxes, names, threshold) for one in missed]
        true = true_boxes(instances)[0]
        mistakes.false_boxes += [_false_box(image, false[i], instances, true, names) for i in range(len(false))]
    return mistakes


def _miss(image: int, missed: Instance, boxes: Boxes, names: Sequence[str], threshold: float) -> Mistake:
    """Explain a miss by the best-scoring box on the object. The worst are large, with no box of their class at all."""
    true = np.array(missed.xyxy)
    overlaps = iou(true[None], boxes.xyxy)[0]
    own, fits, kept = boxes.labels == names.index(missed.label), overlaps >= HIT, boxes.scores >= threshold
    severity = (-float(boxes.scores[own & fits].max(initial=0)), float(area(true)))
    causes = (fits & kept, own & fits, own & kept & (overlaps >= NEAR))  # Another class, a low score, or a loose box.
    if not len(near := np.concatenate([np.flatnonzero(cause) for cause in causes])):
        return Mistake(image, missed.label, true, None, "no box fits it", severity)
    name, score, overlap = names[boxes.labels[near[0]]], boxes.scores[near[0]], overlaps[near[0]]
    if overlap < HIT:
        caption = f"a box nearby has an IoU of only {overlap:.2f}"
    elif name != missed.label:
        caption = f"taken for {name}, at {score:.2f}"
    else:
        caption = f"its box scores only {score:.2f}" if score < threshold else "its box counts for a neighbour"
    return Mistake(image, missed.label, true, boxes.xyxy[near[0]], caption, severity)


def _false_box(
    image: int, box: Boxes, instances: Sequence[Instance], true: np.ndarray, names: Sequence[str]
) -> Mistake:
    """Explain one false box by the object that it overlaps most. The worst have the highest scores."""
    name, score, overlaps = names[box.labels[0]], float(box.scores[0]), iou(box.xyxy, true)[0]
    if overlaps.max(initial=0) < NEAR:
        return Mistake(image, name, None, box.xyxy[0], f"{score:.2f}, where nothing is labelled", (score,))
    nearest = int(overlaps.argmax())
    if overlaps[nearest] < HIT:
        cause = f"with an IoU of only {overlaps[nearest]:.2f}"
    else:
        cause = "a second box" if instances[nearest].label == name else f"labelled {instances[nearest].label}"
    return Mistake(image, name, true[nearest], box.xyxy[0], f"{score:.2f}, {cause}", (score,))


def worst(mistakes: Sequence[Mistake], count: int) -> list[Mistake]:
    """Return `count` of the worst mistakes, worst first. Classes take turns, and no one image fills the list."""
    ordered = sorted(mistakes, key=lambda mistake: mistake.severity, reverse=True)

    def turns(key: Callable[[Mistake], object]) -> np.ndarray:
        """Return how many worse mistakes have each one's key."""
        seen, earlier = Counter[object](), []
        for value in map(key, ordered):
            earlier.append(seen[value])
            seen[value] += 1
        return np.array(earlier, int)

    order = np.lexsort((turns(lambda mistake: mistake.label), turns(lambda mistake: mistake.image) // MAX_PER_IMAGE))
    return [ordered[i] for i in sorted(order[:count])]
