"""What a data set must meet, as Great Expectations suites over tables of its images and boxes."""

import os
from dataclasses import dataclass
from typing import Any

import pandas as pd

from popout.data.dataset import MIN_CLASS_IMAGES, Dataset, IngestReport
from popout.io.labels.given_splits import UNLISTED

os.environ["GX_ANALYTICS_ENABLED"] = "false"
import great_expectations as gx
from great_expectations import expectations as expect
from great_expectations.data_context.types.base import ProgressBarsConfig

SPLITS = ("train", "val", "test", "corpus")


@dataclass(frozen=True)
class ValidationResult:
    """What data validation found. Each failure and warning is a heading, with the files that it concerns."""

    counts: dict[str, int]
    failures: dict[str, list[str]]  # Any of these stops the pipeline.
    warnings: dict[str, list[str]]


@dataclass(frozen=True)
class _Rule:
    failure: str  # What it means if the table doesn't meet the expectation.
    table: pd.DataFrame
    expectation: Any
    files: list[str]


def check(dataset: Dataset, report: IngestReport, max_fault_share: float) -> ValidationResult:
    """Validate a data set. `max_fault_share` is the share of images, label files or boxes that may have errors."""
    records = [record for record in dataset.records if record.split != UNLISTED]
    images = pd.DataFrame([(r.path, r.pixels, r.split) for r in records], columns=["path", "pixels", "split"])
    boxes = pd.DataFrame(
        [(r.path, r.split, i.label, i.difficult) for r in records for i in r.instances or []],
        columns=["path", "split", "label", "difficult"],
    )
    clear = boxes[~boxes.difficult.astype(bool)]
    seen_in = clear[clear.split == "train"].groupby("label").path.nunique().reindex(boxes.label.unique(), fill_value=0)
    once_per_split = images[images.split != "corpus"].drop_duplicates(["pixels", "split"])
    copies = once_per_split[once_per_split.pixels.duplicated(keep=False)].groupby("pixels")
    suite = [
        _not_empty("there are no images to train on", images[images.split.isin(["train", "corpus"])]),
        *(
            _not_empty(f"the folder gives a {split} split, but it is empty", images[:0])
            for split in report.empty_splits
        ),
        _Rule(
            "some images are in more than one split",
            once_per_split,
            expect.ExpectColumnValuesToBeUnique(column="pixels"),
            [", ".join(rows.path + " (" + rows.split + ")") for _, rows in copies],
        ),
    ]
    if len(boxes):
        suite += [
            _not_empty("the validation split has no labelled objects", clear[clear.split == "val"]),
            _not_empty(
                f"no class is in {MIN_CLASS_IMAGES} or more training images",
                seen_in[seen_in >= MIN_CLASS_IMAGES].to_frame("images"),
            ),
        ]
    labelled = sum(record.instances is not None for record in records)
    shares = [
        _share("images can't be read", report.unreadable, len(images), max_fault_share),
        _share("images' labels have errors", report.labels, labelled, max_fault_share),
        _share("boxes are impossible", report.boxes, len(boxes), max_fault_share),
    ]
    failures = {rule.failure: rule.files for rule in _unmet(suite + [rule for rule in shares if rule.files])}
    warnings = {
        "Left out, because of errors": [file for rule in shares if rule.failure not in failures for file in rule.files],
        "Left out, as near-duplicates of images in both train and val": report.bridging,
        "Left out, as in none of the given splits": [r.path for r in dataset.records if r.split == UNLISTED],
        "Masks left out": report.unused_masks,
        "Classes that are too rare to learn well": [
            f"{label!r} is in {n} training images" for label, n in seen_in.items() if n < MIN_CLASS_IMAGES
        ],
        "Near-duplicates in several splits, which inflate the metrics": list(map(", ".join, report.near_duplicates)),
    }
    counts = {f"{split}_images": int((images.split == split).sum()) for split in SPLITS} | {
        "boxes": len(boxes),
        "classes": len(seen_in),
        "images_without_objects": sum(record.instances == [] for record in records),
        "unlabelled_images": sum(record.instances is None for record in records),
        "faults": len(dataset.errors),
    }
    return ValidationResult(counts, failures, {heading: items for heading, items in warnings.items() if items})


def _not_empty(failure: str, table: pd.DataFrame) -> _Rule:
    return _Rule(failure, table, expect.ExpectTableRowCountToBeBetween(min_value=1), [])


def _share(failure: str, errors: list[str], valid: int, most: float) -> _Rule:
    """Limit one kind of error. With one share for all, many valid boxes would hide many unreadable images."""
    return _Rule(
        f"{len(errors)} of {len(errors) + valid} {failure}; validate.max_fault_share allows {most:.1%}",
        pd.DataFrame({"valid": [True] * valid + [False] * len(errors)}),
        expect.ExpectColumnValuesToBeInSet(column="valid", value_set=[True], mostly=1 - most),
        errors,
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
