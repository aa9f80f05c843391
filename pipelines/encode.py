"""Encode each labelled training image as a scene."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATASET, build
from popout.backbones.precision import choose_device
from popout.config import DINOV2
from popout.data.dataset import Dataset
from popout.data.encoded import SceneStore
from popout.store.cached_encoder import CachedEncoder


def main(settings: Settings, out: Path) -> None:
    encoder = CachedEncoder(DINOV2, choose_device("auto"), CACHE)
    SceneStore(out, encoder.device).encode(Dataset.load(DATASET).training(), encoder)


if __name__ == "__main__":
    build("fast", "features", main)
