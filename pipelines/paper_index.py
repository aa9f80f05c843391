"""Build Siva et al.'s corpus, as `popout index --model paper` does."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import DATASET
from popout.data.dataset import Dataset
from popout.io.images import read_image
from popout.io.progress import track
from popout.papers.siva.corpus import write_pixel_corpus


def main(settings: Settings, out: Path) -> None:
    """Write the corpus's small images and their index to `out`."""
    records = track(Dataset.load(DATASET).corpus(), "Indexing")
    write_pixel_corpus((read_image(record.path).rgb for record in records), out, settings.paper.config())
