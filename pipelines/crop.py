"""Cut out, jitter and encode each training object."""

from pathlib import Path

from pipelines.encoding import open_encoder
from pipelines.settings import Settings
from pipelines.stage import DATASET
from popout.data.crops import encode_crops
from popout.data.dataset import Dataset

PER_CLASS = 20  # The most objects of one class that are taken from one image.


def main(settings: Settings, out: Path) -> None:
    """Write the crops' features to `out`."""
    encoder, records = open_encoder(), Dataset.load(DATASET).training()
    encode_crops(records, encoder, out, settings.crop.jitters, settings.crop.background_share, PER_CLASS)
