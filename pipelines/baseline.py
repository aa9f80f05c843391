"""Measure the bundled model on this data set, for `evaluate` to compare with."""

from pipelines.measuring import BASELINE, measure_splits, pretrained_classes
from pipelines.settings import Settings
from pipelines.stage import DATASET, run, write_json
from popout.data.dataset import Dataset
from popout.model import load


def main(settings: Settings) -> None:
    """Write the bundled model's metrics on each held-out split."""
    pretrained = pretrained_classes(settings, from_bundled=True)
    measured = measure_splits(load(), Dataset.load(DATASET), settings, pretrained)
    write_json(BASELINE, {split: one.metrics for split, one in measured.items()})


if __name__ == "__main__":
    run(main)
