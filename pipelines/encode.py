"""Encode each labelled training image as a scene."""

from pathlib import Path

from pipelines.encoding import open_encoder
from pipelines.settings import Settings
from pipelines.stage import DATASET
from popout.data.dataset import Dataset
from popout.data.encoded import EncodedScenes


def main(settings: Settings, out: Path) -> None:
    """Write the images' features to `out`."""
    encoder = open_encoder()
    EncodedScenes(out, encoder.device).encode(Dataset.load(DATASET).training(), encoder)
