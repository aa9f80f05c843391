"""Train the bottom-up head with no labels, as `popout index` does."""

from pathlib import Path

from safetensors.torch import load_file

from pipelines.corpus import SPACE, open_corpus
from pipelines.settings import Settings
from pipelines.stage import CURVES, DATA, WEIGHTS, write_json
from popout.io.tensors import save_tensors
from popout.training.bottom_up.self_training import self_train
from popout.training.loop import seeded


def main(settings: Settings, out: Path) -> None:
    """Write the saliency head and its loss curves to `out`."""
    own, random = settings.self_train, seeded(settings.seed)
    features, head = open_corpus()
    head.space.load_state_dict(load_file(DATA / "index" / SPACE))
    sample = features.sample(settings.index.sample)
    write_json(out / CURVES, self_train(head, features, sample, own.epochs, own.learning_rate, random))
    save_tensors(head.state_dict(), out / WEIGHTS)
