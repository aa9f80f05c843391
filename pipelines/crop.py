"""Cut out, jitter and encode each training object."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATASET, build
from popout.encoders.cache import CachedEncoder
from popout.encoders.precision import choose_device
from popout.encoders.weights import DINOV2
from popout.training.crops import encode_crops
from popout.training.dataset import Dataset

MOST = 20  # objects of one class from one image


def main(settings: Settings, out: Path) -> None:
    encoder, records = CachedEncoder(DINOV2, choose_device("auto"), CACHE), Dataset.load(DATASET).training()
    encode_crops(records, encoder, out, settings.crop.jitters, settings.crop.background_share, MOST)


if __name__ == "__main__":
    build("fast", "crops", main)
