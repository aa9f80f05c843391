"""What the two stages of the discovery half share."""

from pathlib import Path

from safetensors.torch import load_file

from pipelines.encoding import open_encoder
from pipelines.stage import CACHE, DATASET
from pipelines.start import START, start_config
from popout.data.dataset import Dataset
from popout.errors import InputError
from popout.io.manifest import BOTTOM_UP_FILE
from popout.modeling.saliency import SaliencyHead
from popout.training.bottom_up.corpus_features import CorpusFeatures

SPACE = "space.safetensors"  # The patch space, in the output of `index`.


def open_corpus() -> tuple[CorpusFeatures, SaliencyHead]:
    """Return the features of the corpus, which hold no label, and the saliency head that training starts from."""

    def stop(error: InputError) -> None:  # Validation has read every image, so this one has changed since.
        raise error

    encoder, head = open_encoder(read_only=True), SaliencyHead(start_config())
    if (START / BOTTOM_UP_FILE).exists():
        head.load_state_dict(load_file(START / BOTTOM_UP_FILE))
    images = {record.key: Path(record.path) for record in Dataset.load(DATASET).corpus()}
    return CorpusFeatures(images, encoder, CACHE / "corpus", stop), head.to(encoder.device)
