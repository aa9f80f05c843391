"""Train the heads that propose, refine, rank and outline regions, if there are further domains to learn from.

They know no classes and need variety, so one data set alone would make them worse. Without domains this stage is
skipped, and `assemble` takes the bundled model's.
"""

from pathlib import Path

from safetensors.torch import load_file

from pipelines.domains import domain_folders
from pipelines.parts import detector_weights
from pipelines.settings import Settings
from pipelines.stage import CURVES, DATASET, WEIGHTS, write_json
from pipelines.start import start_config
from popout.backbones.encoder import Encoder
from popout.backbones.precision import choose_device
from popout.config import DINOV2
from popout.data.dataset import Dataset
from popout.data.ingest import ingest_plain
from popout.errors import InputError
from popout.io.tensors import save_tensors
from popout.io.terminal import print_error
from popout.modeling.top_down import TopDown
from popout.training.regions.recipe import train_region_heads

OWN_WEIGHT, LARGE_WEIGHT = 4, 3  # Shares of the views for the data set and for a large domain. Others have 1.
LARGE_IMAGES = 200  # A domain with more training images than this is large.


def main(settings: Settings, out: Path) -> None:
    """Write the heads' weights and the loss curves to `out`."""
    own, config, device = settings.train_regions, start_config(), choose_device("auto")
    if not (detector := detector_weights(settings)):
        raise InputError(f"training on {own.domains} needs a detector, and so labels in {settings.ingest.folder}")
    domains = [ingest_plain(folder) for folder in domain_folders(own.domains)]
    for error in (error for domain in domains for error in domain.errors):
        print_error(InputError(error))
    heads, curves = train_region_heads(
        [Dataset.load(DATASET), *domains],
        [OWN_WEIGHT, *(LARGE_WEIGHT if len(domain.training()) > LARGE_IMAGES else 1 for domain in domains)],
        TopDown(config).load_weights(load_file(detector)).to(device),
        Encoder(DINOV2, config.encoder, device),
        config,
        own.schedule,
        settings.seed,
    )
    save_tensors(heads.state_dict(), out / WEIGHTS)
    write_json(out / CURVES, curves)
