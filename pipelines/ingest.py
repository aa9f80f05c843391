"""Read the images and labels into one file of records."""

from pipelines.settings import Settings
from pipelines.stage import DATA, run, write_json
from popout.data.ingest import Splitting, ingest

SPLITS = DATA / "splits"  # DVC keeps this output between runs


def main(settings: Settings) -> None:
    own = settings.ingest
    SPLITS.mkdir(parents=True, exist_ok=True)
    splitting = Splitting(own.val_share, own.keep_splits, SPLITS / f"{own.dataset_name}-{own.val_share}.json")
    dataset, intake = ingest(own.dataset_name, own.folder, own.format, own.corpus, splitting, own.held_out)
    write_json(DATA / "intake.json", vars(intake))
    dataset.save(DATA / "ingested.json")


if __name__ == "__main__":
    run(main)
