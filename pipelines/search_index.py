"""Index the corpus for `popout search`, so that DVC versions the index with the data."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATASET
from popout.data.dataset import Dataset
from popout.errors import InputError
from popout.io.manifest import BUNDLED
from popout.model import load
from popout.retrieval.collection import Collection


def main(settings: Settings, out: Path) -> None:
    """Update the store in the cache, which outlives the stage's output, and copy it to `out`.

    It is the bundled model's index, which `popout search` uses by default and which no training makes stale.
    """

    def stop(error: InputError) -> None:  # Validation has read every image, so this one has changed since.
        raise error

    images = [Path(record.path) for record in Dataset.load(DATASET).corpus()]
    collection = Collection(images, load(BUNDLED), stop, CACHE / "search", settings.search_index.smallest)
    collection.update()
    collection.store.export(out, collection.keys)
