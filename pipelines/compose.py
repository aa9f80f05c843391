"""Compose crowded scenes from the training images, and encode them and their objects."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATA, DATASET, build
from popout.backbones.precision import choose_device
from popout.config import DINOV2
from popout.data.composition import compose
from popout.data.crops import encode_crops
from popout.data.dataset import Dataset
from popout.data.encoded import SceneStore
from popout.store.cached_encoder import CachedEncoder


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
