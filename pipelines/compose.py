"""Compose crowded scenes from the training images, and encode them and their objects."""

from pathlib import Path

from pipelines.encoding import open_encoder
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET
from popout.data.composition import compose
from popout.data.crops import encode_crops
from popout.data.dataset import Dataset
from popout.data.encoded import EncodedScenes


def main(settings: Settings, out: Path) -> None:
    """Write the scenes, their labels, their features and their objects' crops to `out`."""
    encoder = open_encoder()
    for part in ("images", "features", "crops"):
        (out / part).mkdir()
    records = compose(Dataset.load(DATASET).training(), settings.compose.families, out / "images")
    EncodedScenes(out / "features", encoder.device).encode(records, encoder)
    # Pasting has already varied these objects, so they need no jitter.
    encode_crops(records, encoder, out / "crops", jitters=0, background_share=0.25, per_class=3)
    Dataset("composed", records, [], [], []).moved(out, DATA / "composed").save(out / DATASET.name)
