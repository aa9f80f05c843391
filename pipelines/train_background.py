"""The box head, and then He et al.'s stage 2."""

from safetensors.torch import load_file, save_file

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA, DATASET, WEIGHTS, output, run, write_json
from popout.encoders.encoder import choose_device
from popout.top_down.search import TopDown
from popout.training.background_stage import train_background, train_boxes
from popout.training.dataset import Dataset
from popout.training.episodes import Episodes
from popout.training.feature_store import CropStore, SceneStore
from popout.training.loop import seeded
from popout.training.scene_lessons import scene_lessons


def main(settings: Settings) -> None:
    own, random, device = settings.train_background, seeded(settings.seed), choose_device("auto")
    scenes, crops = SceneStore(DATA / "features", device), CropStore(DATA / "crops", device)
    heads, episodes, curves = TopDown().to(device), Episodes(crops, random), {}
    with output("background") as out:
        if episodes.classes:
            heads.load_state_dict(load_file(DATA / "association" / WEIGHTS))
            lessons = scene_lessons(Dataset.load(DATASET).labelled("train"), scenes, heads.association)
            curves = train_boxes(heads, lessons, scenes, own.box_epochs, own.learning_rate, random)
            curves |= train_background(heads, lessons, scenes, crops, episodes, own.epochs, own.learning_rate)
            save_file(heads.state_dict(), out / WEIGHTS)
        write_json(out / CURVES, curves)


if __name__ == "__main__":
    run(main)
