"""Cut out, jitter and encode each training object."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATASET, build
from popout.backbones.precision import choose_device
from popout.config import DINOV2
from popout.data.crops import encode_crops
from popout.data.dataset import Dataset
from popout.store.cached_encoder import CachedEncoder

MOST = 20  # objects of one class from one image


def main(settings: Settings, out: Path) -> None:
    encoder, records = CachedEncoder(DINOV2, choose_device("auto"), CACHE), Dataset.load(DATASET).training()
    encode_crops(records, encoder, out, settings.crop.jitters, settings.crop.background_share, MOST)


if __name__ == "__main__":
    build("fast", "crops", main)
