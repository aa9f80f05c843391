"""Siva et al.'s tables and curves: python -m benchmarks.siva MODEL VOC2007 VOC2012 CURVES.png

MODEL is a `paper` model with a corpus. It prints Markdown. First boxes are scored on all of VOC 2007, long lists on a
sample of its validation split, and maps on a sample of VOC 2012's masks.
"""

import sys
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import torch
from matplotlib.figure import Figure

from popout.data.dataset import Record
from popout.data.ingest import ingest_plain
from popout.data.masks import read_mask
from popout.evaluation.evaluator import DiscoveryAccumulator, percent, truth
from popout.evaluation.markdown import metrics_table
from popout.evaluation.metrics import HIT, PixelAccumulator
from popout.evaluation.protocol import some_images
from popout.inference.edges import stretch
from popout.io.images import read_image
from popout.io.manifest import Manifest
from popout.io.progress import track
from popout.papers.siva.corpus import PixelCorpus, working_copy
from popout.papers.siva.density import saliency_map
from popout.papers.siva.proposals import Proposer, Sampler, sampled_result
from popout.structures.boxes import iou

IMAGES, TOP = 300, 1000
SIX = ("aeroplane", "bicycle", "boat", "bus", "horse", "motorbike")

Curve = tuple[np.ndarray, np.ndarray]  # Recall and precision.


def posed(record: Record) -> dict[tuple[str, str], np.ndarray]:
    """Return the image's part in the 6x2 subset: a class's boxes, for each (class, pose) that it shows whole."""
    image = Path(record.path)
    nodes = ElementTree.parse(image.parents[1] / "Annotations" / f"{image.stem}.xml").findall("object")
    objects = ([node.findtext(tag, "") for tag in ("name", "pose", "difficult", "truncated")] for node in nodes)
    return {
        (name, pose): truth(record, name)[0]
        for name, pose, *flags in objects
        if name in SIX and pose in ("Left", "Right") and "1" not in flags
    }


def first_boxes(proposer: Proposer, records: list[Record]) -> str:
    """Return a Markdown table of CorLoc for each sampler, and for maps that say nothing about the image."""
    by_row: dict[str, DiscoveryAccumulator] = defaultdict(DiscoveryAccumulator)
    anything, sides = defaultdict(list), defaultdict(lambda: defaultdict(list))  # type: ignore[var-annotated]
    other = proposer.sampler(read_image(records[-1].path).rgb).saliency
    for record in track(records, "First boxes"):
        image, subset = read_image(record.path).rgb, posed(record)
        own = proposer.sampler(image)
        flat, borrowed = (
            Sampler(own.small, saliency, proposer.config)
            for saliency in (np.ones_like(own.saliency), stretch(other, *own.small.size))
        )
        rows = {"coherent": own, "nms": own, "coherent, flat map": flat, "coherent, another image's map": borrowed}
        for name, sampler in rows.items():
            found = sampled_result(read_image(image), sampler, 1, 0, name.partition(",")[0])
            for row in (name, "coherent, validation split")[: 1 + (name == "coherent" and record.split == "val")]:
                by_row[row].add(found, record, None)
                for side, true in subset.items():
                    sides[row][side].append((iou(found.boxes.xyxy, true) > HIT).any())
                anything[row] += by_row[row].hits["corloc"][-1:] * bool(subset)
        other = own.saliency
    return metrics_table(
        (
            name,
            {k: v for k, v in accumulator.metrics().items() if "corloc" in k}
            | percent({"corloc 6x2": anything[name], "class_corloc 6x2": [np.mean(h) for h in sides[name].values()]}),
        )
        for name, accumulator in by_row.items()
    )


def proposal_curves(proposer: Proposer, records: list[Record], sampling: str) -> tuple[Curve, Curve]:
    """Return two curves for 1 to TOP boxes an image: by PASCAL's rules, and by the paper's Eq 13 and 14."""
    objects, images, wanted, boxes = np.zeros(TOP), np.zeros(TOP), 0, len(records) * np.arange(1, 1 + TOP)
    for record in track(records, sampling):
        image, (true, difficult) = read_image(record.path).rgb, truth(record)
        hits = iou(sampled_result(read_image(image), proposer.sampler(image), TOP, 0, sampling).boxes.xyxy, true) > HIT
        firsts = np.where(hits.any(0), hits.argmax(0), TOP)
        objects += (firsts[~difficult, None] <= np.arange(TOP)).sum(0)
        images += firsts.min(initial=TOP) <= np.arange(TOP)
        wanted += (~difficult).sum()
    return (objects / wanted, objects / boxes), (images / len(records), images / boxes)


def pixel_curves(proposer: Proposer, records: list[Record]) -> dict[str, PixelAccumulator]:
    """Accumulate the pixels of the paper's three maps, and of a centred Gaussian, against the records' masks."""
    assert proposer.corpus
    accumulators: dict[str, PixelAccumulator] = defaultdict(PixelAccumulator)
    for record in track(records, "Maps"):
        small, mask = working_copy(read_image(record.path).rgb, proposer.config), read_mask(record.mask or "") > 0
        similar, (y, x) = proposer.corpus.similar(small, proposer.config), np.ogrid[-1:1:100j, -1:1:100j]
        maps = {
            name: saliency_map(small, others, proposer.config, proposer.device, within)
            for name, others, within in (("A+W", similar, True), ("A", similar, False), ("W", [], True))
        }
        for name, saliency in (maps | {"centred Gaussian": np.exp(-2 * (x**2 + y**2))}).items():
            accumulators[name] += PixelAccumulator.of(stretch(saliency, *mask.shape[::-1]), mask)
    return accumulators


def main(model: Path, voc07: Path, voc12: Path, picture: Path) -> None:
    """Print the tables, and save the precision-recall curves as `picture`."""
    proposer = Proposer(Manifest.read(model).config(model).paper, PixelCorpus.load(model), torch.device("cpu"))
    boxed, masked = (ingest_plain(folder, keep_splits=True) for folder in (voc07, voc12))
    print(first_boxes(proposer, boxed.records), end="\n\n", flush=True)
    figure, rows = Figure((12, 3.6), layout="constrained"), []
    axes = figure.subplots(1, 3, subplot_kw={"xlabel": "recall", "ylabel": "precision", "xlim": (0, 1)})
    for sampling in ("coherent", "nms"):
        curves = proposal_curves(proposer, some_images(boxed.labelled("val"), IMAGES), sampling)
        metrics = {f"recall_{n}": [curves[0][0][n - 1]] for n in (1, 2, 10, 100, TOP)}
        for plot, name, (recall, precision) in zip(axes, ("AP", "AP, one object"), curves, strict=False):
            metrics[name] = [np.diff(recall, prepend=0) @ precision]
            plot.plot(recall, precision, label=sampling)
        rows.append((sampling, percent(metrics)))
    print(metrics_table(rows), end="\n\n", flush=True)
    accumulators = pixel_curves(proposer, some_images([record for record in masked.records if record.mask], IMAGES))
    print(
        metrics_table(
            (name, percent({"pixel_ap": [accumulator.average_precision()]}))
            for name, accumulator in accumulators.items()
        )
    )
    for name, accumulator in accumulators.items():
        correct, chosen = accumulator.on_objects.cumsum(), accumulator.everywhere.cumsum()
        axes[2].plot(correct / correct[-1], correct / chosen.clip(1), label=name)
    for plot, title in zip(axes, ("Proposals", "Proposals, one object an image", "Pixels"), strict=True):
        plot.set(title=title, ylim=(0, None))
        plot.legend()
    figure.savefig(picture, dpi=70)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:5]))
