"""The box head, and then He et al.'s stage 2."""

from pathlib import Path

from safetensors.torch import load_file, save_file

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA, DATASET, WEIGHTS, build, write_json
from popout.backbones.precision import choose_device
from popout.data.dataset import Dataset
from popout.data.encoded import CropStore, SceneStore
from popout.data.episodes import Episodes, Source
from popout.modeling.top_down import TopDown
from popout.training.loop import seeded
from popout.training.top_down.background_stage import train_background, train_boxes
from popout.training.top_down.source import TrainingSource
from popout.training.top_down.targets import masked_lessons, photograph_lessons


def main(settings: Settings, out: Path) -> None:
    own, random, device = settings.train_background, seeded(settings.seed), choose_device("auto")
    photographs = Episodes(SceneStore(DATA / "features", device), CropStore(DATA / "crops", device), random)
    heads, curves = TopDown().to(device), {}

    def made(source: Source, scenes: SceneStore) -> list[TrainingSource]:
        episodes = Episodes(scenes, CropStore(DATA / source / "crops", device), random, source)
        lessons = masked_lessons(Dataset.load(DATA / source / DATASET.name).records, scenes)
        return [TrainingSource(episodes, lessons)] if episodes.classes else []

    if photographs.classes:
        heads.load_state_dict(load_file(DATA / "association" / WEIGHTS))
        lessons = photograph_lessons(Dataset.load(DATASET).training(), photographs, heads.association)
        courses = [
            TrainingSource(photographs, lessons),
            *made("composed", SceneStore(DATA / "composed/features", device)),
        ]
        curves = train_boxes(heads, courses, own.box_epochs, own.learning_rate)  # mined parts would split wholes
        curves |= train_background(heads, courses + made("mined", photographs.scenes), own.epochs, own.learning_rate)
        save_file(heads.state_dict(), out / WEIGHTS)
    write_json(out / CURVES, curves)


if __name__ == "__main__":
    build("fast", "background", main)
