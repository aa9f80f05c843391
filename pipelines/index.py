"""Build the corpus index, as `popout index` does."""

from pathlib import Path

from pipelines.corpus import SPACE, open_corpus
from pipelines.settings import Settings
from pipelines.start import start_config
from popout.io.tensors import save_tensors
from popout.training.bottom_up.corpus import fit_space, write_corpus


def main(settings: Settings, out: Path) -> None:
    """Write the patch space, the corpus and the background model to `out`."""
    features, head = open_corpus()
    sample = features.sample(settings.index.sample)
    if settings.start.weights == "none":
        fit_space(head.space, features, sample)
    save_tensors(head.space.state_dict(), out / SPACE)
    write_corpus(features, sample, head.space, settings.index.prototypes, start_config(), out / "corpus")
