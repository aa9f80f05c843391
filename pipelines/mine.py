"""Mine classes that no label names from the training images, and encode some of their instances."""

from pathlib import Path

from pipelines.encoding import open_encoder
from pipelines.settings import Settings
from pipelines.stage import DATA, DATASET
from popout.data.crops import encode_crops
from popout.data.dataset import Dataset
from popout.data.encoded import EncodedScenes
from popout.data.mining import exemplars, mine


def main(settings: Settings, out: Path) -> None:
    """Write the mined labels and masks, and the features of some instances' crops, to `out`."""
    encoder, training = open_encoder(), Dataset.load(DATASET).training()
    for part in ("masks", "crops"):
        (out / part).mkdir()
    records = mine(training, EncodedScenes(DATA / "features", encoder.device), settings.mine.classes, out / "masks")
    encode_crops(exemplars(records), encoder, out / "crops", jitters=0, background_share=0, per_class=1)
    kept = records[: round(settings.mine.share * len(training))]
    Dataset("mined", kept, [], [], []).moved(out, DATA / "mined").save(out / DATASET.name)
