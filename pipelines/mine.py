"""Mine classes that no label names from the training images, and encode some of their instances."""

from pathlib import Path

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATA, DATASET, build
from popout.encoders.cache import CachedEncoder
from popout.encoders.precision import choose_device
from popout.encoders.weights import DINOV2
from popout.training.crops import encode_crops
from popout.training.dataset import Dataset
from popout.training.feature_store import SceneStore
from popout.training.mining import exemplars, mine


def main(settings: Settings, out: Path) -> None:
    encoder, training = CachedEncoder(DINOV2, choose_device("auto"), CACHE), Dataset.load(DATASET).training()
    for part in ("masks", "crops"):
        (out / part).mkdir()
    records = mine(training, SceneStore(DATA / "features", encoder.device), settings.mine.classes, out / "masks")
    encode_crops(exemplars(records), encoder, out / "crops", jitters=0, background_share=0, most=1)
    taught = records[: round(settings.mine.share * len(training))]
    Dataset("mined", taught, [], [], []).moved(out, DATA / "mined").save(out / DATASET.name)


if __name__ == "__main__":
    build("fast", "mined", main)
