"""The papers' protocols, run through a model's public verbs. Metrics are in percent, as means over concepts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from popout.data.dataset import Record
from popout.data.masks import read_mask
from popout.evaluation.coco import true_boxes
from popout.evaluation.metrics import HIT, LOW_THRESHOLD, Metrics, PixelAccumulator, RankingAccumulator, percent
from popout.evaluation.protocol import ExemplarSet, Protocol
from popout.evaluation.seen_classes import unseen
from popout.io.labels.entry import whole_pixels
from popout.io.progress import track
from popout.model import Model
from popout.structures.boxes import iou
from popout.structures.concept import Concept
from popout.structures.drawing import captioned, shrunk
from popout.structures.result import Result
from popout.structures.scene import Scene

RECALL_AT = (1, 10, 100)
PICTURES = 4  # How many images `draw_examples` draws.


@dataclass
class ConceptAccumulator:
    """Accumulates the predictions of `identify` and `find` for one concept."""

    exemplars: ExemplarSet
    concept: Concept
    identity: RankingAccumulator = field(default_factory=RankingAccumulator)
    presence: RankingAccumulator = field(default_factory=RankingAccumulator)
    location: RankingAccumulator = field(default_factory=RankingAccumulator)
    boxes: RankingAccumulator = field(default_factory=RankingAccumulator)
    pixels: PixelAccumulator = field(default_factory=PixelAccumulator)
    pixels_present: PixelAccumulator = field(default_factory=PixelAccumulator)

    def add(self, found: Result, true: np.ndarray, difficult: np.ndarray, mask: np.ndarray | None) -> None:
        """Add an image's result, given the class's boxes from `truth`, and its boolean mask (H, W) if there is one."""
        present, (x, y) = bool(len(true)), found.point
        self.presence.add(found.score, present, present)
        self.location.add(found.score, any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in true), present)
        self.boxes.add_boxes(found.boxes, true, difficult)
        if mask is not None:
            counted = PixelAccumulator.of(found.saliency, mask)
            self.pixels += counted
            if present:
                self.pixels_present += counted

    def metrics(self) -> Metrics:
        """Return each metric in [0, 1], or NaN where the labels don't define it."""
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
class DiscoveryAccumulator:
    """Accumulates the predictions of `discover`."""

    hits: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    first_hits: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))  # By class.
    pixels: PixelAccumulator = field(default_factory=PixelAccumulator)

    def add(self, found: Result, record: Record, classes: np.ndarray | None) -> None:
        """Add an image's result. `classes` is its mask (H, W) from `read_mask`, if it has one."""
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

    def metrics(self) -> Metrics:
        """Return each metric that the labels define, in percent."""
        by_class = [float(np.mean(hits)) for hits in self.first_hits.values()]
        return percent({**self.hits, "class_corloc": by_class, "pixel_ap": [self.pixels.average_precision()]})


def mean_metrics(searches: list[ConceptAccumulator]) -> Metrics:
    """Return each metric's mean over some concepts, in percent."""
    each = [search.metrics() for search in searches]
    return percent({name: [metrics[name] for metrics in each] for name in (each[0] if each else ())})


def evaluate(model: Model, protocol: Protocol, pretrained: Iterable[str] = ()) -> Metrics:
    """Return every metric that the model and the labels allow. Those of pixels need masks.

    Held-out classes are reported apart, as `unseen_...`. Those among `pretrained`, the classes that the model's
    starting weights were trained on, are reported as `pretrained_...` instead.
    """
    prefixes = dict.fromkeys(protocol.held_out, "pretrained_")
    prefixes |= dict.fromkeys(unseen(protocol.held_out, pretrained), "unseen_")
    searches, metrics = observe(model, protocol, discovery := DiscoveryAccumulator()), Metrics()
    for prefix in ("", "unseen_", "pretrained_"):
        group = [search for search in searches if prefixes.get(search.exemplars.label, "") == prefix]
        metrics |= {prefix + name: value for name, value in mean_metrics(group).items()}
    return metrics | discovery.metrics()


def observe(
    model: Model, protocol: Protocol, discovery: DiscoveryAccumulator | None = None
) -> list[ConceptAccumulator]:
    """Search every image for every concept, except where its exemplars came from or all its objects are difficult."""
    searches = [
        ConceptAccumulator(exemplars, exemplars.concept(model))
        for exemplars in protocol.sets
        if model.manifest.top_down
    ]
    for record in track(protocol.images, "Evaluating"):
        scene, classes = model.encode(record.path), read_mask(record.mask) if record.mask else None
        fair = [search for search in searches if not search.exemplars.came_from(record)]
        _identify(model, scene, record, fair)
        truths = [(search, *truth(record, search.exemplars.label)) for search in fair]
        truths = [
            (search, true, difficult) for search, true, difficult in truths if not (len(true) and difficult.all())
        ]
        results = model.find_each(scene, [search.concept for search, _, _ in truths], LOW_THRESHOLD)
        for search, true, difficult in truths:
            mask = None if classes is None else classes == 1 + protocol.mask_classes.index(search.exemplars.label)
            search.add(results.pop(0), true, difficult, mask)  # Popping frees the full-size map.
        if discovery:
            discovery.add(model.discover(scene, max(RECALL_AT), 0), record, classes)
    return searches


def truth(record: Record, label: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return an image's true boxes (N, 4), of one class or of all, and which of them are difficult (N,)."""
    return true_boxes(record.instances or [], label)


def _identify(model: Model, scene: Scene, record: Record, searches: list[ConceptAccumulator]) -> None:
    clear = [instance for instance in record.instances or [] if searches and not instance.difficult]
    crops = model.encode_many((scene.raster.rgb.crop(whole_pixels(instance.xyxy)) for instance in clear), crops=True)
    for instance, crop in zip(clear, crops, strict=True):
        assert isinstance(crop, Scene)
        for search in searches:
            same = instance.label == search.exemplars.label
            search.identity.add(model.identify(crop, search.concept), same, same)


def draw_examples(model: Model, protocol: Protocol, corpus: list[Record], out: Path) -> None:
    """Draw the predictions on a few images into `out`. They are always the same images, so that runs compare."""
    for number, record in enumerate((protocol.images or corpus)[:PICTURES]):
        scene, labels = model.encode(record.path), {instance.label for instance in record.instances or []}
        results = {"discover": ("discover", model.discover(scene))}
        for exemplars in [one for one in protocol.sets if one.label in labels and model.manifest.top_down][:1]:
            results["find"] = (f"find {exemplars.label}", model.find(scene, exemplars.concept(model)))
        for verb, (title, result) in results.items():
            captioned(shrunk(result.draw(), 640), f"{title}: {result.score:.2f}").save(out / f"{verb}_{number}.png")
