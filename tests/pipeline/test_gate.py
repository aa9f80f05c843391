from dataclasses import replace

import pytest

from pipelines.expectations import check
from popout.labels.entry import Instance
from popout.training.dataset import Dataset, Record

RECORDS = [
    Record(f"{i}.jpg", str(i), str(i), 9, 9, "val" if i < 10 else "train", [Instance("dog", (0, 0, 5, 5))])
    for i in range(50)
]


def verdict(records=RECORDS, faults=()):
    return check(Dataset("test", records, list(faults), ["dog"], []), max_fault_share=0.02)


def test_a_few_faults_and_a_tiny_class_are_only_reported():
    rare = replace(RECORDS[-1], instances=[Instance("yak", (0, 0, 5, 5))])
    found = verdict([*RECORDS[:-1], rare], ["a.jpg is empty"])
    assert not found.failures and "a.jpg" in found.remarks[0] and "'yak'" in found.remarks[1]


def test_a_folder_without_labels_passes():
    found = verdict([replace(record, split="train", instances=None) for record in RECORDS])
    assert not found.failures and found.counts["unlabelled_images"] == 50


@pytest.mark.parametrize(
    ("records", "faults", "reason"),
    [
        (RECORDS, ["x"] * 5, "faulty"),
        (RECORDS[10:], [], "validation split"),
        (RECORDS[:10], [], "no images to train on"),
        (RECORDS[:12], [], "no class"),
        ([*RECORDS, replace(RECORDS[0], path="copy.png", split="train")], [], "0.jpg (val), copy.png (train)"),
    ],
)
def test_the_gate_stops(records, faults, reason):
    found = verdict(records, faults)
    assert found.failures and reason in " ".join(found.failures + found.remarks)
