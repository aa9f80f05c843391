"""Encode each labelled training image as a scene."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATASET, build
from popout.encoders.cache import CachedEncoder
from popout.encoders.precision import choose_device
from popout.encoders.weights import DINOV2
from popout.training.dataset import Dataset
from popout.training.feature_store import SceneStore


def main(settings: Settings, out: Path) -> None:
    encoder = CachedEncoder(DINOV2, choose_device("auto"), CACHE)
    SceneStore(out, encoder.device).encode(Dataset.load(DATASET).training(), encoder)


if __name__ == "__main__":
    build("fast", "features", main)
