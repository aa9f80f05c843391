"""What a data set must meet, as Great Expectations suites over tables of its images and boxes."""

import os
from dataclasses import dataclass
from typing import Any

import pandas as pd

from popout.data.dataset import MIN_CLASS_IMAGES, Dataset, IngestReport

os.environ["GX_ANALYTICS_ENABLED"] = "false"
import great_expectations as gx
from great_expectations import expectations as expect
from great_expectations.data_context.types.base import ProgressBarsConfig

SPLITS = ("train", "val", "test", "corpus")


@dataclass(frozen=True)
class Verdict:
    counts: dict[str, int]
    failures: dict[str, list[str]]  # each with the files at fault
    remarks: dict[str, list[str]]


@dataclass(frozen=True)
class _Rule:
    fault: str  # what it means if the table misses the expectation
    table: pd.DataFrame
    expectation: Any
    files: list[str]


def check(dataset: Dataset, intake: IngestReport, max_fault_share: float) -> Verdict:
    records = dataset.records
    images = pd.DataFrame([(r.path, r.pixels, r.split) for r in records], columns=["path", "pixels", "split"])
    boxes = pd.DataFrame(
        [(r.path, r.split, i.label, i.difficult) for r in records for i in r.instances or []],
        columns=["path", "split", "label", "difficult"],
    )
    clear = boxes[~boxes.difficult.astype(bool)]
    seen_in = clear[clear.split == "train"].groupby("label").path.nunique().reindex(boxes.label.unique(), fill_value=0)
    once_a_split = images[images.split != "corpus"].drop_duplicates(["pixels", "split"])
    twins = once_a_split[once_a_split.pixels.duplicated(keep=False)].groupby("pixels")
    suite = [
        _some("there are no images to train on", images[images.split.isin(["train", "corpus"])]),
        *(_some(f"the folder gives a {split} split, but it is empty", images[:0]) for split in intake.empty_splits),
        _Rule(
            "some images are in more than one split",
            once_a_split,
            expect.ExpectColumnValuesToBeUnique(column="pixels"),
            [", ".join(rows.path + " (" + rows.split + ")") for _, rows in twins],
        ),
    ]
    if len(boxes):
        suite += [
            _some("the validation split has no labelled objects", clear[clear.split == "val"]),
            _some(
                f"no class is in {MIN_CLASS_IMAGES} or more training images",
                seen_in[seen_in >= MIN_CLASS_IMAGES].to_frame("images"),
            ),
        ]
    labelled = sum(record.instances is not None for record in records)
    shares = [
        _share("images can't be read", intake.unreadable, len(images), max_fault_share),
        _share("images' labels are faulty", intake.labels, labelled, max_fault_share),
        _share("boxes are impossible", intake.boxes, len(boxes), max_fault_share),
    ]
    failures = {rule.fault: rule.files for rule in _unmet(suite + [rule for rule in shares if rule.files])}
    remarks = {
        "Left out, as faulty": [file for rule in shares if rule.fault not in failures for file in rule.files],
        "Left out, as near-duplicates of images in both train and val": intake.bridging,
        "Classes left out, as too rare": [
            f"{label!r} is in {n} training images" for label, n in seen_in.items() if n < MIN_CLASS_IMAGES
        ],
        "Near-duplicates in several splits, which flatter the figures": list(map(", ".join, intake.near_duplicates)),
    }
    counts = {f"{split}_images": int((images.split == split).sum()) for split in SPLITS} | {
        "boxes": len(boxes),
        "classes": len(seen_in),
        "images_without_objects": sum(record.instances == [] for record in records),
        "unlabelled_images": sum(record.instances is None for record in records),
        "faults": len(dataset.faults),
    }
    return Verdict(counts, failures, {heading: items for heading, items in remarks.items() if items})


def _some(fault: str, table: pd.DataFrame) -> _Rule:
    return _Rule(fault, table, expect.ExpectTableRowCountToBeBetween(min_value=1), [])


def _share(fault: str, faulty: list[str], sound: int, most: float) -> _Rule:
    """Each kind has its own share, or many sound boxes would hide a heap of unreadable images."""
    return _Rule(
        f"{len(faulty)} of {len(faulty) + sound} {fault}; validate.max_fault_share allows {most:.1%}",
        pd.DataFrame({"sound": [True] * sound + [False] * len(faulty)}),
        expect.ExpectColumnValuesToBeInSet(column="sound", value_set=[True], mostly=1 - most),
        faulty,
    )


def _unmet(suite: list[_Rule]) -> list[_Rule]:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    tables = (
        context.data_sources.add_pandas("dataset")
        .add_dataframe_asset("table")
        .add_batch_definition_whole_dataframe("all")
    )
    return [
        rule for rule in suite if not tables.get_batch({"dataframe": rule.table}).validate(rule.expectation).success
    ]
