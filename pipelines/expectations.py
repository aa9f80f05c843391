"""What a data set must meet, as Great Expectations suites over tables of its images and boxes."""

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from popout.training.dataset import MIN_CLASS_IMAGES, Dataset

os.environ["GX_ANALYTICS_ENABLED"] = "false"
import great_expectations as gx
from great_expectations import expectations as expect
from great_expectations.data_context.types.base import ProgressBarsConfig

SPLITS = ("train", "val", "test", "corpus")


@dataclass(frozen=True)
class Verdict:
    counts: dict[str, int]
    failures: list[str]
    remarks: list[str]


def check(dataset: Dataset, max_fault_share: float) -> Verdict:
    records = dataset.records
    images = pd.DataFrame([(r.path, r.pixels, r.split) for r in records], columns=["path", "pixels", "split"])
    boxes = pd.DataFrame(
        [(r.path, r.split, i.label, i.difficult) for r in records for i in r.instances or []],
        columns=["path", "split", "label", "difficult"],
    )
    clear = boxes[~boxes.difficult.astype(bool)]
    seen_in = clear[clear.split == "train"].groupby("label").path.nunique().reindex(boxes.label.unique(), fill_value=0)
    items = pd.DataFrame({"sound": [True] * (len(images) + len(boxes)) + [False] * len(dataset.faults)})
    once_a_split = images[images.split != "corpus"].drop_duplicates(["pixels", "split"])

    suite = {
        f"more than {max_fault_share:.1%} of the images and boxes are faulty (validate.max_fault_share)": (
            items,
            expect.ExpectColumnValuesToBeInSet(column="sound", value_set=[True], mostly=1 - max_fault_share),
        ),
        "there are no images to train on": (
            images[images.split.isin(["train", "corpus"])],
            expect.ExpectTableRowCountToBeBetween(min_value=1),
        ),
        "some images are in more than one split": (once_a_split, expect.ExpectColumnValuesToBeUnique(column="pixels")),
    }
    if len(boxes):
        suite |= {
            "the validation split has no labelled objects": (
                clear[clear.split == "val"],
                expect.ExpectTableRowCountToBeBetween(min_value=1),
            ),
            f"no class is in {MIN_CLASS_IMAGES} or more training images": (
                seen_in[seen_in >= MIN_CLASS_IMAGES].to_frame("images"),
                expect.ExpectTableRowCountToBeBetween(min_value=1),
            ),
        }
    failures = [f"FAILED: {meaning}" for meaning in _unmet(suite)]
    twins = defaultdict(list)
    for row in once_a_split[once_a_split.pixels.duplicated(keep=False)].itertuples():
        twins[row.pixels].append(f"{row.path} ({row.split})")
    remarks = [
        *(f"the same pixels: {', '.join(paths)}" for paths in twins.values()),
        *(f"left out: {fault}" for fault in dataset.faults),
        *(
            f"left out: class {label!r} is in {n} training images"
            for label, n in seen_in.items()
            if n < MIN_CLASS_IMAGES
        ),
    ]
    counts = {f"{split}_images": int((images.split == split).sum()) for split in SPLITS} | {
        "boxes": len(boxes),
        "classes": len(seen_in),
        "images_without_objects": sum(record.instances == [] for record in records),
        "unlabelled_images": sum(record.instances is None for record in records),
        "faults": len(dataset.faults),
    }
    return Verdict(counts, failures, remarks)


def _unmet(suite: dict[str, tuple[Any, Any]]) -> list[str]:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    tables = (
        context.data_sources.add_pandas("dataset")
        .add_dataframe_asset("table")
        .add_batch_definition_whole_dataframe("all")
    )
    return [
        meaning
        for meaning, (table, expectation) in suite.items()
        if not tables.get_batch({"dataframe": table}).validate(expectation).success
    ]
