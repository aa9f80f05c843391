"""Build the corpus index, as `popout index` does."""

from pathlib import Path

from safetensors.torch import save_file

from pipelines.corpus import SPACE, open_corpus
from pipelines.settings import Settings
from pipelines.stage import build
from popout.training.bottom_up.corpus import fit_space, write_corpus


def main(settings: Settings, out: Path) -> None:
    studies, head = open_corpus(settings)
    sample = studies.sample(settings.index.sample)
    if settings.start.weights == "none":
        fit_space(head.space, sample)
    save_file(head.space.state_dict(), out / SPACE)
    (out / "corpus").mkdir()
    write_corpus(studies, sample, head.space, settings.index.prototypes, out / "corpus")
    studies.keep_only(sample)


if __name__ == "__main__":
    build("fast", "index", main)
