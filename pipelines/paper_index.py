"""Build Siva et al.'s corpus, as `popout index --model paper` does."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import DATASET, build
from popout.images import read_image
from popout.paper.corpus import write_pixel_corpus
from popout.progress import track
from popout.training.dataset import Dataset


def main(settings: Settings, out: Path) -> None:
    write_pixel_corpus(
        (read_image(record.path).rgb for record in track(Dataset.load(DATASET).corpus(), "Indexing")), out
    )


if __name__ == "__main__":
    build("paper", "paper_corpus", main)
