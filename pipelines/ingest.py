"""Read the images and labels into one file of records."""

import shutil

from pipelines.settings import Settings
from pipelines.stage import DATA, run, write_json
from popout.data.ingest import Splitting, ingest

SPLITS = DATA / "splits"  # DVC keeps this output between runs.
UNPACKED = DATA / "unpacked"


def main(settings: Settings) -> None:
    """Write the data set and the report of its errors. Zipped images are unpacked into data/unpacked."""
    own = settings.ingest
    SPLITS.mkdir(parents=True, exist_ok=True)
    splitting = Splitting(own.val_share, own.keep_splits, SPLITS / f"{own.dataset_name}-{own.val_share}.json")
    shutil.rmtree(UNPACKED, ignore_errors=True)
    UNPACKED.mkdir()
    dataset, report = ingest(own.dataset_name, own.folder, own.format, own.corpus, splitting, own.held_out, UNPACKED)
    write_json(DATA / "intake.json", vars(report))
    dataset.save(DATA / "ingested.json")


if __name__ == "__main__":
    run(main)
