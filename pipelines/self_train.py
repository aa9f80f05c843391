"""Train the bottom-up half, with no labels."""

from safetensors.torch import load_file, save_file

from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA, WEIGHTS, output, run, write_json
from popout.bottom_up.corpus import Corpus
from popout.bottom_up.discovery import BottomUp
from popout.encoders.encoder import choose_device
from popout.manifest import BOTTOM_UP_FILE
from popout.training.feature_store import SceneStore
from popout.training.loop import seeded
from popout.training.self_training import self_train


def main(settings: Settings) -> None:
    own, random, device = settings.self_train, seeded(settings.seed), choose_device("auto")
    half = BottomUp(Corpus.load(DATA / "index", device))
    if settings.start.weights == "bundled":  # its heads, but not what it knows of its own corpus
        half.load_state_dict(load_file(DATA / "start" / BOTTOM_UP_FILE) | {"objectness": half.objectness})
    scenes, guesses = SceneStore(DATA / "features", device), load_file(DATA / "guesses/masks.safetensors", str(device))
    with output("discovery") as out:
        write_json(
            out / CURVES, self_train(half, scenes, guesses, own.epochs, own.box_epochs, own.learning_rate, random)
        )
        save_file(half.state_dict(), out / WEIGHTS)


if __name__ == "__main__":
    run(main)
