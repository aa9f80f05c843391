"""The encoder that the stages of the `fast` method share."""

from pipelines.stage import CACHE
from pipelines.start import start_config
from popout.backbones.precision import choose_device
from popout.config import DINOV2
from popout.store.cached_encoder import CachedEncoder


def open_encoder(read_only: bool = False) -> CachedEncoder:
    """Return the encoder, with the cache that all stages share."""
    return CachedEncoder(DINOV2, start_config().encoder, choose_device("auto"), CACHE / "features", read_only)
