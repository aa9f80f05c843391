"""He et al.'s Tables 1 to 3, and unseen classes: python -m benchmarks.he VOC2012 COCO

Run it after `dvc repro` with `method: paper` and `paper_train.comparisons: true`. It prints Markdown.
"wrong" metrics score each class by the predictions for another class's exemplars.
"""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from pipelines.stage import DATA, DATASET
from pipelines.workspace import CHECKOUT
from popout.config import PaperConfig
from popout.data.dataset import Dataset, Record
from popout.data.ingest import ingest_plain
from popout.data.masks import read_mask
from popout.evaluation.evaluator import ConceptAccumulator, mean_metrics, percent, truth
from popout.evaluation.markdown import metrics_table
from popout.evaluation.metrics import RankingAccumulator
from popout.evaluation.protocol import ExemplarSet, cropped, draw_sets, some_images
from popout.evaluation.tables import common_classes, without_small
from popout.io.exemplars import read_concept
from popout.io.images import read_image
from popout.io.progress import track
from popout.papers.he.networks import Network, squares
from popout.papers.he.search import WindowSearcher
from popout.papers.siva.proposals import Proposer
from popout.structures.boxes import Boxes
from popout.structures.concept import Concept
from popout.structures.result import Result
from popout.structures.scene import Scene
from popout.training.he.stages import CATEGORY, CLASSIFIER_FILE

NETWORKS = DATA / "networks"
UNIFIED = [f"unified_{count}" for count in (1, 2, 3, 4)]
SETS, QUERIES, IMAGES = 5, 20, 60  # Sets of exemplars and query crops for each class, and images to search.
SYNONYMS = set(yaml.safe_load((CHECKOUT / "pipelines/bundle.yaml").read_bytes())["evaluate"]["synonyms"])

Scorer = Callable[[ExemplarSet], np.ndarray]  # Returns the score (N,) of each query, given exemplars.


def searcher(name: str) -> tuple[WindowSearcher, Network]:
    """Load the trained network of this name, and return its searcher and itself."""
    network = Network.load(NETWORKS / f"{name}.safetensors")
    return WindowSearcher(network, Proposer(PaperConfig(), None, torch.device("cpu"))), network


def concept(drawn: ExemplarSet, network: Network) -> Concept:
    """Make a concept from as many of the exemplars as the network takes."""
    return read_concept(cropped(drawn.like[: network.layout.exemplars]))


@torch.no_grad()
def scorer(name: str, crops: list[Image.Image]) -> Scorer:
    """Return what scores the `crops` by the network of this name, or at random for "chance"."""
    if name == "chance":
        return partial(lambda random, _: random.random(len(crops)), np.random.default_rng(0))
    search, network = searcher(name)
    pixels = squares(crops, network.layout.side)
    if name != CATEGORY:
        return lambda drawn: search.confidences(pixels, concept(drawn, network))
    with safe_open(NETWORKS / CLASSIFIER_FILE, "pt") as classifier:
        features: Tensor = network.encode_inputs(pixels[None, :0], pixels)[1]
        probabilities = F.linear(features, classifier.get_tensor("weight"), classifier.get_tensor("bias"))[
            :, ::2
        ].softmax(1)
        classes = json.loads(classifier.metadata()["classes"])
    return lambda drawn: probabilities[:, classes.index(drawn.label)].numpy()


def identification(names: Sequence[str], sets: list[ExemplarSet], queries: list[ExemplarSet]) -> str:
    """Return Table 1 for the named networks, as Markdown.

    Each class has SETS of the `sets` in a row. A query from an exemplar's own image doesn't count.
    """
    sources, labels = (
        [source for q in queries for source in q.like],
        np.array([q.label for q in queries for _ in q.like]),
    )
    crops, rows = cropped(sources), []

    def precision(scores: np.ndarray, label: str, *used: ExemplarSet) -> float:
        fair = ~np.isin([path for path, _ in sources], [path for drawn in used for path, _ in drawn.like])
        right = labels[fair] == label
        return RankingAccumulator(scores[fair].tolist(), right.tolist(), right.sum()).average_precision()

    for name in track(names, "Identifying"):
        scores = list(map(scorer(name, crops), sets))
        right = np.reshape([precision(a, s.label, s) for a, s in zip(scores, sets, strict=True)], (-1, SETS))
        wrong = [precision(scores[i - SETS], s.label, sets[i - SETS]) for i, s in enumerate(sets)]
        metrics = {"identify_map": right.ravel().tolist(), "spread": right.std(1).tolist(), "wrong": wrong}
        rows.append(
            (name, percent(metrics | {f"{sets[SETS * i].label} AP": row.tolist() for i, row in enumerate(right)}))
        )
    return metrics_table(rows)


def search(sets: list[ExemplarSet], images: list[Record], mask_classes: list[str]) -> str:
    """Return Tables 2 and 3 as Markdown, given one of the `sets` of exemplars for each class."""
    rows, random = [], np.random.default_rng(0)
    for name in ("chance", *UNIFIED):
        finder, network = searcher(UNIFIED[0] if name == "chance" else name)
        right = [ConceptAccumulator(drawn, concept(drawn, network)) for drawn in sets]
        wrong = [ConceptAccumulator(one.exemplars, one.concept) for one in right]
        for record in track(images, name):
            scene, mask = Scene(read_image(record.path)), read_mask(record.mask or "")
            centre = (record.width / 2, record.height / 2)
            baseline = Result(0, centre, Boxes.of([], []), scene.raster, lambda w, h: np.zeros((h, w)))
            found = [
                replace(baseline, score=random.random()) if name == "chance" else finder.find(scene, one.concept, 1)
                for one in right
            ]
            for i, drawn in enumerate(sets):
                true, difficult = truth(record, drawn.label)
                if not (len(true) and difficult.all()):
                    inside = mask == 1 + mask_classes.index(drawn.label)
                    right[i].add(found[i], true, difficult, inside)
                    wrong[i].add(found[i - 1], true, difficult, inside)
        metrics: dict[str, float] = {}
        for prefix, searches in (("", right), ("wrong ", wrong)):
            present = percent({"eer_present": [one.pixels_present.equal_error_precision() for one in searches]})
            kept = {k: v for k, v in mean_metrics(searches).items() if k in ("eer", "location_map")}
            metrics |= {prefix + k: v for k, v in (kept | present).items()}
        rows.append((name, metrics))
    return metrics_table(rows)


def main(seen: Dataset, unseen: Dataset) -> None:
    """Print the tables for a data set of the training classes, and for one with `unseen` classes."""
    sets = draw_sets(Dataset.load(DATASET).training(), 4, SETS)
    records = [record for record in seen.records if record.instances is not None]
    names = ["chance", "siamese_4", "stage1_only", "stage2_only", *UNIFIED, CATEGORY]
    print("## Table 1", identification(names, sets, draw_sets(records, QUERIES, 1)), sep="\n\n", flush=True)
    others = [without_small(record) for record in unseen.records]
    new = common_classes(others) - SYNONYMS - {drawn.label for drawn in sets}
    new_sets, queries = ([s for s in draw_sets(others, *size) if s.label in new] for size in ((4, SETS), (QUERIES, 1)))
    unseen_table = identification(["chance", "siamese_4", UNIFIED[-1]], new_sets, queries)
    print("## Unseen classes", unseen_table, sep="\n\n", flush=True)
    print("## Tables 2 and 3", search(sets[::SETS], some_images(records, IMAGES), seen.mask_classes), sep="\n\n")


if __name__ == "__main__":
    main(*(ingest_plain(Path(folder)) for folder in sys.argv[1:3]))
