"""What the two discovery stages share. Only the corpus's pixels reach them."""

from pathlib import Path

from safetensors.torch import load_file

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATA, DATASET
from popout.backbones.precision import choose_device
from popout.config import DINOV2
from popout.data.dataset import Dataset
from popout.errors import InputError
from popout.io.manifest import BOTTOM_UP_FILE
from popout.modeling.saliency import SaliencyHead
from popout.store.cached_encoder import CachedEncoder
from popout.training.bottom_up.corpus_features import CorpusFeatures

SPACE = "space.safetensors"


def open_corpus(settings: Settings) -> tuple[CorpusFeatures, SaliencyHead]:
    """The corpus's images, and the head that training starts from."""

    def stop(error: InputError) -> None:  # the gate has read every image, so this one has changed since
        raise error

    encoder, head = CachedEncoder(DINOV2, choose_device("auto"), CACHE, grows=False), SaliencyHead()
    if settings.start.weights == "bundled":
        head.load_state_dict(load_file(DATA / "start" / BOTTOM_UP_FILE))
    images = {record.key: Path(record.path) for record in Dataset.load(DATASET).corpus()}
    return CorpusFeatures(images, encoder, CACHE, stop), head.to(encoder.device)
