"""The box head, and then He et al.'s stage 2."""

from safetensors.torch import load_file, save_file

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA, DATASET, WEIGHTS, output, run, write_json
from popout.encoders.encoder import choose_device
from popout.top_down.heads import TopDown
from popout.training.background_stage import Course, train_background, train_boxes
from popout.training.dataset import Dataset
from popout.training.episodes import Episodes
from popout.training.loop import seeded
from popout.training.scene_lessons import composed_lessons, photograph_lessons

COMPOSED = DATA / "composed"


def main(settings: Settings) -> None:
    own, random, device = settings.train_background, seeded(settings.seed), choose_device("auto")
    photographs, composed = Episodes.open(DATA, device, random), Episodes.open(COMPOSED, device, random, composed=True)
    heads, curves = TopDown().to(device), {}
    with output("background") as out:
        if photographs.classes:
            heads.load_state_dict(load_file(DATA / "association" / WEIGHTS))
            courses = [
                Course(
                    photographs,
                    photograph_lessons(Dataset.load(DATASET).training(), photographs.scenes, heads.association),
                ),
                Course(composed, composed_lessons(Dataset.load(COMPOSED / DATASET.name).records, composed.scenes)),
            ]
            courses = [course for course in courses if course.episodes.classes]
            curves = train_boxes(heads, courses, own.box_epochs, own.learning_rate)
            curves |= train_background(heads, courses, own.epochs, own.learning_rate)
            save_file(heads.state_dict(), out / WEIGHTS)
        write_json(out / CURVES, curves)


if __name__ == "__main__":
    run(main)
