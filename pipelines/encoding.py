"""What the stages of the `fast` method share: the model's configuration, its encoder and its corpus."""

import json
from pathlib import Path

from safetensors.torch import load_file

from pipelines.stage import CACHE, DATA, DATASET
from popout.backbones.precision import choose_device
from popout.config import DINOV2, ModelConfig
from popout.data.dataset import Dataset
from popout.errors import InputError
from popout.io.manifest import BOTTOM_UP_FILE, CONFIG_FILE
from popout.modeling.saliency import SaliencyHead
from popout.store.cached_encoder import CachedEncoder
from popout.training.bottom_up.corpus_features import CorpusFeatures

START = DATA / "start"
SPACE = "space.safetensors"


def start_config() -> ModelConfig:
    """Read the configuration that the `start` stage chose."""
    return ModelConfig.from_dict(json.loads((START / CONFIG_FILE).read_bytes()))


def open_encoder(read_only: bool = False) -> CachedEncoder:
    """Return the encoder, with the cache that all stages share."""
    return CachedEncoder(DINOV2, start_config().encoder, choose_device("auto"), CACHE / "features", read_only)


def open_corpus() -> tuple[CorpusFeatures, SaliencyHead]:
    """Return the features of the corpus, which hold no label, and the saliency head that training starts from."""

    def stop(error: InputError) -> None:  # Validation has read every image, so this one has changed since.
        raise error

    encoder, head = open_encoder(read_only=True), SaliencyHead(start_config())
    if (START / BOTTOM_UP_FILE).exists():
        head.load_state_dict(load_file(START / BOTTOM_UP_FILE))
    images = {record.key: Path(record.path) for record in Dataset.load(DATASET).corpus()}
    return CorpusFeatures(images, encoder, CACHE / "corpus", stop), head.to(encoder.device)
