"""The papers' protocols, run through a model's public verbs. Figures are in percent, as means over concepts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from popout.data.dataset import Record
from popout.evaluation.metrics import HIT, PixelAccumulator, RankingAccumulator
from popout.evaluation.protocol import ExemplarSet, Protocol
from popout.io.labels.entry import whole_pixels
from popout.io.progress import track
from popout.model import Model
from popout.structures.boxes import iou
from popout.structures.concept import Concept
from popout.structures.drawing import captioned, shrunk
from popout.structures.result import Result
from popout.structures.scene import Scene

LOW_THRESHOLD = 0.02  # average precision needs the doubtful boxes too
RECALL_AT = (1, 10, 100)
PICTURES = 4


@dataclass
class Search:
    """One concept's outcomes."""

    asked: ExemplarSet
    concept: Concept
    identity: RankingAccumulator = field(default_factory=RankingAccumulator)
    presence: RankingAccumulator = field(default_factory=RankingAccumulator)
    location: RankingAccumulator = field(default_factory=RankingAccumulator)
    boxes: RankingAccumulator = field(default_factory=RankingAccumulator)
    pixels: PixelAccumulator = field(default_factory=PixelAccumulator)
    pixels_present: PixelAccumulator = field(default_factory=PixelAccumulator)

    def add(self, found: Result, true: np.ndarray, difficult: np.ndarray, mask: np.ndarray | None) -> None:
        present, (x, y) = bool(len(true)), found.point
        self.presence.add(found.score, present, present)
        self.location.add(found.score, any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in true), present)
        self.boxes.add_boxes(found.boxes, true, difficult)
        if mask is not None:
            counted = PixelAccumulator.of(found.saliency, mask)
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


@dataclass
class Discovery:
    """The outcomes of `discover`."""

    hits: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    first_hits: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))  # by class
    pixels: PixelAccumulator = field(default_factory=PixelAccumulator)

    def add(self, found: Result, record: Record, classes: np.ndarray | None) -> None:
        true, difficult = truth(record)
        if len(true):
            hits = iou(found.boxes.xyxy, true) > HIT
            self.hits["corloc"].append(bool(hits[0].any()))
            for n in RECALL_AT:
                self.hits[f"recall_{n}"] += list(np.any(hits[:n, ~difficult], axis=0).ravel())
            labels = np.array([instance.label for instance in record.instances or []])
            for label in sorted(set(labels[~difficult])):
                self.first_hits[label].append(bool(hits[0, labels == label].any()))
        if classes is not None:
            self.pixels += PixelAccumulator.of(found.saliency, classes > 0)

    def figures(self) -> dict[str, float]:
        by_class = [float(np.mean(hits)) for hits in self.first_hits.values()]
        return percent({**self.hits, "class_corloc": by_class, "pixel_ap": [self.pixels.average_precision()]})


def percent(values: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """The mean of each list that has anything to tell."""
    return {name: round(100 * float(np.nanmean(v)), 1) for name, v in sorted(values.items()) if not np.isnan(v).all()}


def mean_figures(searches: list[Search]) -> dict[str, float]:
    each = [search.figures() for search in searches]
    return percent({name: [figures[name] for figures in each] for name in (each[0] if each else ())})


def evaluate(model: Model, protocol: Protocol) -> dict[str, float]:
    """Every figure that the model's halves and the labels allow: those of pixels need masks.

    Held-out classes are reported apart, as `unseen_...`.
    """
    searches = observe(model, protocol, discovery := Discovery())
    seen, unseen = (
        mean_figures([s for s in searches if (s.asked.label in protocol.held_out) == held]) for held in (False, True)
    )
    return seen | {f"unseen_{name}": value for name, value in unseen.items()} | discovery.figures()


def observe(model: Model, protocol: Protocol, discovery: Discovery | None = None) -> list[Search]:
    """Ask every concept of every image, but for those its exemplars came from and those where it is only difficult."""
    searches = [Search(asked, asked.concept(model)) for asked in protocol.sets if model.manifest.top_down]
    for record in track(protocol.images, "Evaluating"):
        scene, classes = model.encode(record.path), np.asarray(Image.open(record.mask)) if record.mask else None
        fair = [search for search in searches if not search.asked.came_from(record)]
        _identify(model, scene, record, fair)
        truths = [(search, *truth(record, search.asked.label)) for search in fair]
        truths = [
            (search, true, difficult) for search, true, difficult in truths if not (len(true) and difficult.all())
        ]
        answers = model.find_each(scene, [search.concept for search, _, _ in truths], LOW_THRESHOLD)
        for search, true, difficult in truths:
            mask = None if classes is None else classes == 1 + protocol.mask_classes.index(search.asked.label)
            search.add(answers.pop(0), true, difficult, mask)  # popped, so that its full-size map is freed
        if discovery:
            discovery.add(model.discover(scene, max(RECALL_AT), 0), record, classes)
    return searches


def truth(record: Record, label: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    chosen = [instance for instance in record.instances or [] if label in (None, instance.label)]
    return np.reshape([i.xyxy for i in chosen], (-1, 4)), np.array([i.difficult for i in chosen], bool)


def _identify(model: Model, scene: Scene, record: Record, searches: list[Search]) -> None:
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
