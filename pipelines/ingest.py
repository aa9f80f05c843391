"""Read the images and labels into one file of records."""

from pipelines.settings import Settings
from pipelines.stage import DATA, run
from popout.training.ingest import ingest


def main(settings: Settings) -> None:
    own = settings.ingest
    dataset = ingest(own.dataset_name, own.folder, own.format, own.corpus, own.val_share, own.keep_splits, own.held_out)
    dataset.save(DATA / "ingested.json")


if __name__ == "__main__":
    run(main)
