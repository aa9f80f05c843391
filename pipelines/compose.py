"""Compose crowded scenes from the training images, and encode them and their objects."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATA, DATASET, build
from popout.encoders.cache import CachedEncoder
from popout.encoders.precision import choose_device
from popout.encoders.weights import DINOV2
from popout.training.collage import compose
from popout.training.crops import encode_crops
from popout.training.dataset import Dataset
from popout.training.feature_store import SceneStore


def main(settings: Settings, out: Path) -> None:
    encoder = CachedEncoder(DINOV2, choose_device("auto"), CACHE)
    for part in ("images", "features", "crops"):
        (out / part).mkdir()
    records = compose(Dataset.load(DATASET).training(), settings.compose.families, out / "images")
    SceneStore(out / "features", encoder.device).encode(records, encoder)
    encode_crops(records, encoder, out / "crops", jitters=0, background_share=0.25, most=3)  # pasting has jittered
    Dataset("composed", records, [], [], []).moved(out, DATA / "composed").save(out / DATASET.name)


if __name__ == "__main__":
    build("fast", "composed", main)
