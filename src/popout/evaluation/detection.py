"""Running `detect` on labelled images and scoring it. `popout evaluate` and the pipeline both do it here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from popout.errors import InputError
from popout.evaluation.coco import Ranking, rank, true_boxes
from popout.evaluation.metrics import LOW_THRESHOLD, Metrics, RankingAccumulator, percent
from popout.evaluation.scores import score_classes
from popout.evaluation.selection import Selection
from popout.evaluation.summary import Evaluation, enough_images, too_few
from popout.io.labels.entry import Instance
from popout.io.labels.names import SPLITS
from popout.io.progress import track
from popout.model import Model
from popout.structures.boxes import Boxes
from popout.structures.concept import Concept


@dataclass(frozen=True)
class Predictions:
    """A model's boxes on some labelled images, beside the true ones."""

    names: list[str]  # The classes that the boxes' labels index.
    selection: Selection
    boxes: list[Boxes]  # For each of the selection's entries.
    root: Path  # Images are named by their paths below this folder.

    @property
    def truths(self) -> list[list[Instance]]:
        """The objects of each image."""
        return [entry.instances or [] for entry in self.selection.entries]

    def name(self, image: Path) -> str:
        """Return what results call an image."""
        return (image.relative_to(self.root) if image.is_relative_to(self.root) else image).as_posix()

    def rankings(self) -> list[Ranking]:
        """Match the boxes with the objects, for each class."""
        return rank(self.boxes, self.truths, self.names)


def predict(
    model: Model, concepts: Mapping[str, Concept], selection: Selection, root: Path, threshold: float = LOW_THRESHOLD
) -> Predictions:
    """Detect the named `concepts` on each selected image or, if there are none, the model's own classes."""
    boxes, images = [], [entry.image for entry in selection.entries]
    results = model.detect_many(images, list(concepts.values()) or None, min(threshold, LOW_THRESHOLD))
    for result in track(results, "Evaluating", len(images)):
        if isinstance(result, InputError):  # Skipping an image that is too hard to search would flatter the model.
            raise result
        boxes.append(result.boxes)
    return Predictions(list(concepts or model.classes), selection, boxes, root)


def summarise(predictions: Predictions, model: str, threshold: float, errors: Sequence[str] = ()) -> Evaluation:
    """Score the predictions of the model that is called `model`. The images must show one of its classes."""
    each, mean = score_classes(predictions.rankings(), threshold)
    classes, selection = dict(zip(predictions.names, each, strict=True)), predictions.selection
    warnings = too_few(classes, mean)
    if unknown := sorted({one.label for truth in predictions.truths for one in truth} - classes.keys()):
        warnings.append(f"These labelled classes were not searched for, and are not scored: {', '.join(unknown)}.")
    return Evaluation(
        **vars(mean),
        classes=classes,
        model=model,
        splits=[split for split in SPLITS if any(entry.split == split for entry in selection.entries)],
        threshold=threshold,
        pascal=pascal_metrics(predictions.boxes, predictions.truths, predictions.names),
        enough_images=enough_images(mean),
        warnings=warnings,
        left_out={reason: sorted(map(predictions.name, images)) for reason, images in selection.left_out.items()},
        errors=list(errors),
    )


def pascal_metrics(predictions: Sequence[Boxes], truths: Sequence[Sequence[Instance]], names: Sequence[str]) -> Metrics:
    """Return `box_ap50`, `box_ap75` and `box_f1` by PASCAL VOC's rules. The arguments are as for `coco.rank`."""
    rankings = [(RankingAccumulator(), RankingAccumulator(min_iou=0.75)) for _ in names]
    for boxes, instances in zip(predictions, truths, strict=True):
        for number, name in enumerate(names):
            for ranking in rankings[number]:
                ranking.add_boxes(boxes[boxes.labels == number], *true_boxes(instances, name))
    return percent(
        {
            "box_ap50": [loose.average_precision() for loose, _ in rankings],
            "box_ap75": [tight.average_precision() for _, tight in rankings],
            "box_f1": [loose.f1() for loose, _ in rankings],
        }
    )
