"""Train the association head, which compares a crop with exemplars. This is He et al.'s stage 1."""

from pathlib import Path

from safetensors.torch import load_file

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA, WEIGHTS, write_json
from pipelines.start import START, start_config
from popout.backbones.precision import choose_device
from popout.data.encoded import EncodedCrops, EncodedScenes
from popout.data.episodes import Episodes
from popout.io.manifest import TOP_DOWN_FILE
from popout.io.tensors import save_tensors
from popout.modeling.top_down import TopDown
from popout.training.loop import seeded
from popout.training.top_down.association_stage import fit_base_classes, fit_space, train_association

EPOCHS = 6  # What `auto` stands for.


def main(settings: Settings, out: Path) -> None:
    """Write the heads' weights and the loss curves to `out`. Without labels there are no weights."""
    own, random, device = settings.train_association, seeded(settings.seed), choose_device("auto")
    config = start_config()
    episodes = Episodes(EncodedScenes(DATA / "features", device), EncodedCrops(DATA / "crops", device), random, config)
    heads, curves = TopDown(config).to(device), {}
    if episodes.classes:
        if settings.start.weights == "bundled":
            heads.load_weights(load_file(START / TOP_DOWN_FILE))
        else:
            fit_space(heads.association, episodes)
        fit_base_classes(heads.association, episodes)
        epochs = EPOCHS if own.epochs == "auto" else own.epochs
        curves = train_association(heads.association, episodes, epochs, own.learning_rate)
        save_tensors(heads.state_dict(), out / WEIGHTS)
    write_json(out / CURVES, curves)
