"""What the stages of the `fast` method share: the model's configuration and its encoder."""

import json

from pipelines.stage import CACHE, DATA
from popout.backbones.precision import choose_device
from popout.config import DINOV2, ModelConfig
from popout.io.manifest import CONFIG_FILE
from popout.store.cached_encoder import CachedEncoder

START = DATA / "start"


def start_config() -> ModelConfig:
    """Read the configuration that the `start` stage chose."""
    return ModelConfig.from_dict(json.loads((START / CONFIG_FILE).read_bytes()))


def open_encoder(read_only: bool = False) -> CachedEncoder:
    """Return the encoder, with the cache that all stages share."""
    return CachedEncoder(DINOV2, start_config().encoder, choose_device("auto"), CACHE / "features", read_only)
