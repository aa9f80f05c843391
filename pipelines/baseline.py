"""Measure the bundled model on this data set, for `evaluate` to compare with."""

from pipelines.measuring import BASELINE, measure
from pipelines.settings import Settings
from pipelines.stage import DATASET, run, write_json
from popout.data.dataset import Dataset
from popout.model import load


def main(settings: Settings) -> None:
    write_json(BASELINE, measure(load(), Dataset.load(DATASET), settings))


if __name__ == "__main__":
    run(main)
