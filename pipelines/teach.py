"""Guess each corpus image's main object, with no labels."""

from safetensors.torch import save_file

from pipelines.settings import Settings
from pipelines.stage import CACHE, DATASET, output, run
from popout.encoders.cache import CachedEncoder
from popout.encoders.encoder import choose_device
from popout.encoders.weights import DINO
from popout.training.dataset import Dataset
from popout.training.teacher import first_guesses


def main(settings: Settings) -> None:
    teacher = CachedEncoder(DINO, choose_device("auto"), CACHE, keys=True)
    with output("guesses") as out:
        masks = first_guesses(Dataset.load(DATASET).corpus(), teacher, settings.teach.edge_threshold)
        save_file(masks, out / "masks.safetensors")


if __name__ == "__main__":
    run(main)
