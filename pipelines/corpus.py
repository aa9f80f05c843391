"""What the two discovery stages share. Only the corpus's pixels reach them."""

from pathlib import Path

from safetensors.torch import load_file

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATA, DATASET
from popout.bottom_up.saliency import SaliencyHead
from popout.encoders.cache import CachedEncoder
from popout.encoders.precision import choose_device
from popout.encoders.weights import DINOV2
from popout.errors import InputError
from popout.indexing.studies import Studies
from popout.manifest import BOTTOM_UP_FILE
from popout.training.dataset import Dataset

SPACE = "space.safetensors"


def open_corpus(settings: Settings) -> tuple[Studies, SaliencyHead]:
    """The corpus's images, and the head that training starts from."""

    def stop(error: InputError) -> None:  # the gate has read every image, so this one has changed since
        raise error

    encoder, head = CachedEncoder(DINOV2, choose_device("auto"), CACHE, grows=False), SaliencyHead()
    if settings.start.weights == "bundled":
        head.load_state_dict(load_file(DATA / "start" / BOTTOM_UP_FILE))
    images = {record.key: Path(record.path) for record in Dataset.load(DATASET).corpus()}
    return Studies(images, encoder, CACHE, stop), head.to(encoder.device)
