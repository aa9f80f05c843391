"""The papers' protocols, run through a model's public verbs. Figures are in percent, as means over concepts."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from popout.boxes import iou
from popout.concept import Concept
from popout.drawing import captioned, shrunk
from popout.images import read_image
from popout.labels.entry import Box, whole_pixels
from popout.model import Model
from popout.progress import track
from popout.result import Result
from popout.scene import Scene
from popout.training.dataset import Dataset, Record
from popout.training.metrics import HIT, PixelTally, Tally

LOW_THRESHOLD = 0.02  # average precision needs the doubtful boxes too
RECALL_AT = (1, 10, 100)
PICTURES = 4


@dataclass(frozen=True)
class ExemplarSet:
    label: str
    crops: list[tuple[str, Box]]  # each image's path, and the box

    def concept(self, model: Model) -> Concept:
        return model.concept([read_image(path).rgb.crop(whole_pixels(box)) for path, box in self.crops])

    def came_from(self, record: Record) -> bool:
        return any(path == record.path for path, _ in self.crops)


@dataclass(frozen=True)
class Protocol:
    """What is asked, and of which images. No training seed touches it, so two runs on the same data compare."""

    images: list[Record]
    sets: list[ExemplarSet]
    mask_classes: list[str]

    @classmethod
    def draw(cls, dataset: Dataset, split: str, exemplars: int, sets: int, max_images: int) -> "Protocol":
        """Exemplars are random objects of the training split, bad ones included."""
        pools, random = defaultdict(list), np.random.default_rng(0)
        for record in sorted(dataset.labelled("train"), key=lambda record: record.key):
            for instance in (instance for instance in record.instances or [] if not instance.difficult):
                pools[instance.label].append((record.path, instance.xyxy))
        drawn = [
            ExemplarSet(label, [pool[i] for i in random.permutation(len(pool))[:exemplars]])
            for label, pool in sorted(pools.items())
            for _ in range(sets)
        ]
        return cls(
            sorted(dataset.labelled(split), key=lambda record: record.key)[:max_images], drawn, dataset.mask_classes
        )

    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


@dataclass
class _Search:
    """One concept's outcomes."""

    asked: ExemplarSet
    concept: Concept
    identity: Tally = field(default_factory=Tally)
    presence: Tally = field(default_factory=Tally)
    location: Tally = field(default_factory=Tally)
    boxes: Tally = field(default_factory=Tally)
    pixels: PixelTally = field(default_factory=PixelTally)
    pixels_present: PixelTally = field(default_factory=PixelTally)

    def add(self, found: Result, true: np.ndarray, difficult: np.ndarray, mask: np.ndarray | None) -> None:
        present, (x, y) = bool(len(true)), found.point
        self.presence.add(found.score, present, present)
        self.location.add(found.score, any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in true), present)
        self.boxes.add_boxes(found.boxes, true, difficult)
        if mask is not None:
            counted = PixelTally.of(found.saliency, mask)
            self.pixels += counted
            if present:
                self.pixels_present += counted

    def figures(self) -> dict[str, float]:
        return {
            "identify_map": self.identity.average_precision(),
            "eer": self.pixels.equal_error_precision(),
            "mask_iou": self.pixels_present.iou(),
            "location_map": self.location.average_precision(),
            "presence_f1": self.presence.f1(),
            "box_ap50": self.boxes.average_precision(),
            "box_f1": self.boxes.f1(),
        }


def evaluate(model: Model, protocol: Protocol) -> dict[str, float]:
    """Every figure that the model's halves and the labels allow: those of pixels need masks."""
    searches = [_Search(asked, asked.concept(model)) for asked in protocol.sets if model.manifest.top_down]
    values: dict[str, list[float]] = defaultdict(list)
    first_hits: dict[str, list[bool]] = defaultdict(list)
    salient = PixelTally()
    for record in track(protocol.images, "Evaluating"):
        scene, classes = model.encode(record.path), np.asarray(Image.open(record.mask)) if record.mask else None
        fair = [search for search in searches if not search.asked.came_from(record)]
        _identify(model, scene, record, fair)
        for search in fair:
            true, difficult = _truth(record, search.asked.label)
            if not (len(true) and difficult.all()):
                mask = None if classes is None else classes == 1 + protocol.mask_classes.index(search.asked.label)
                search.add(model.find(scene, search.concept, LOW_THRESHOLD), true, difficult, mask)
        found, (true, difficult) = model.discover(scene, max(RECALL_AT), 0), _truth(record)
        if len(true):
            hits = iou(found.boxes.xyxy, true) > HIT
            values["corloc"].append(hits[0].any())
            for n in RECALL_AT:
                values[f"recall_{n}"] += list(np.any(hits[:n, ~difficult], axis=0).ravel())
            labels = np.array([instance.label for instance in record.instances or []])
            for label in set(labels[~difficult]):
                first_hits[label].append(hits[0, labels == label].any())
        if classes is not None:
            salient += PixelTally.of(found.saliency, classes > 0)
    values["class_corloc"] = [float(np.mean(hits)) for _, hits in sorted(first_hits.items())]
    values["pixel_ap"] = [salient.average_precision()]
    for search in searches:
        for name, value in search.figures().items():
            values[name].append(value)
    return {name: round(100 * float(np.nanmean(v)), 1) for name, v in sorted(values.items()) if not np.isnan(v).all()}


def _truth(record: Record, label: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    chosen = [instance for instance in record.instances or [] if label in (None, instance.label)]
    return np.reshape([i.xyxy for i in chosen], (-1, 4)), np.array([i.difficult for i in chosen], bool)


def _identify(model: Model, scene: Scene, record: Record, searches: list[_Search]) -> None:
    clear = [instance for instance in record.instances or [] if searches and not instance.difficult]
    crops = model.encode_many((scene.raster.rgb.crop(whole_pixels(instance.xyxy)) for instance in clear), crops=True)
    for instance, crop in zip(clear, crops, strict=True):
        assert isinstance(crop, Scene)
        for search in searches:
            same = instance.label == search.asked.label
            search.identity.add(model.identify(crop, search.concept), same, same)


def draw_examples(model: Model, protocol: Protocol, corpus: list[Record], out: Path) -> None:
    """The same few images in every run, so that runs can be compared by eye."""
    for number, record in enumerate((protocol.images or corpus)[:PICTURES]):
        scene, labels = model.encode(record.path), {instance.label for instance in record.instances or []}
        answers = {"discover": ("discover", model.discover(scene))}
        for asked in [asked for asked in protocol.sets if asked.label in labels and model.manifest.top_down][:1]:
            answers["find"] = (f"find {asked.label}", model.find(scene, asked.concept(model)))
        for verb, (title, answer) in answers.items():
            captioned(shrunk(answer.draw(), 640), f"{title}: {answer.score:.2f}").save(out / f"{verb}_{number}.png")
