"""Train the box head, and then the detector on whole scenes. This is He et al.'s stage 2."""

from pathlib import Path

from safetensors.torch import load_file

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA, DATASET, WEIGHTS, write_json
from pipelines.start import start_config
from popout.backbones.precision import choose_device
from popout.data.dataset import Dataset
from popout.data.encoded import EncodedCrops, EncodedScenes
from popout.data.episodes import Episodes, Source
from popout.io.tensors import save_tensors
from popout.modeling.top_down import TopDown
from popout.training.loop import seeded
from popout.training.top_down.background_stage import train_background, train_boxes
from popout.training.top_down.source import TrainingSource
from popout.training.top_down.targets import targets_from_boxes, targets_from_masks

EPOCHS, BOX_EPOCHS = 5, 8  # What `auto` stands for.


def main(settings: Settings, out: Path) -> None:
    """Write the heads' weights and the loss curves to `out`. Without labels there are no weights."""
    own, random, device = settings.train_background, seeded(settings.seed), choose_device("auto")
    config = start_config()
    photographs = Episodes(
        EncodedScenes(DATA / "features", device), EncodedCrops(DATA / "crops", device), random, config
    )
    epochs = EPOCHS if own.epochs == "auto" else own.epochs
    box_epochs = BOX_EPOCHS if own.box_epochs == "auto" else own.box_epochs
    heads, curves = TopDown(config).to(device), {}

    def generated(source: Source, scenes: EncodedScenes) -> list[TrainingSource]:
        episodes = Episodes(scenes, EncodedCrops(DATA / source / "crops", device), random, config, source)
        targets = targets_from_masks(Dataset.load(DATA / source / DATASET.name).records, scenes)
        return [TrainingSource(episodes, targets)] if episodes.classes else []

    if photographs.classes:
        heads.load_weights(load_file(DATA / "association" / WEIGHTS))
        targets = targets_from_boxes(Dataset.load(DATASET).training(), photographs, heads.association)
        sources = [
            TrainingSource(photographs, targets),
            *generated("composed", EncodedScenes(DATA / "composed/features", device)),
        ]
        curves = train_boxes(heads, sources, box_epochs, own.learning_rate)  # Mined parts would split wholes.
        curves |= train_background(heads, sources + generated("mined", photographs.scenes), epochs, own.learning_rate)
        save_tensors(heads.state_dict(), out / WEIGHTS)
    write_json(out / CURVES, curves)
