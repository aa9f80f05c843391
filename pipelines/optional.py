"""Run a stage that only some parameters call for: python -m pipelines.optional STAGE

DVC has no optional stages, so one that is not needed leaves only a note in its folder. That is decided here, before
the stage's script is imported, because importing torch would take most of a skipped stage's time.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from pipelines.domains import domain_folders
from pipelines.settings import Settings
from pipelines.stage import output, run


@dataclass(frozen=True)
class Need:
    """When a stage is needed, in words and as a test."""

    words: str
    applies: Callable[[Settings], bool]


FAST = Need("`method: fast`", lambda settings: settings.method == "fast")
PAPER = Need("`method: paper`", lambda settings: settings.method == "paper")
HEADS = Need("training the heads of `method: fast`", lambda settings: settings.trains_heads)
CLASSES = Need("`method: fast` with `train.enabled`", lambda settings: settings.trains_classes)
SEARCH = Need(
    "`method: fast` with `search_index.enabled`",
    lambda settings: FAST.applies(settings) and settings.search_index.enabled,
)
DOMAINS = Need(
    "`method: fast` with data sets in `train_regions.domains`",
    lambda settings: FAST.applies(settings) and bool(domain_folders(settings.train_regions.domains)),
)
# The folder below data/ that each stage's `main(settings, out)` fills, and when.
STAGES = {
    "index": ("index", FAST),
    "self_train": ("discovery", FAST),
    "encode": ("features", HEADS),
    "crop": ("crops", HEADS),
    "compose": ("composed", HEADS),
    "mine": ("mined", HEADS),
    "train_association": ("association", HEADS),
    "train_background": ("background", HEADS),
    "train_regions": ("regions", DOMAINS),
    "train": ("trained", CLASSES),
    "search_index": ("search", SEARCH),
    "paper_index": ("paper_corpus", PAPER),
    "paper_train": ("networks", PAPER),
}


def main(settings: Settings) -> None:
    """Run the stage that the command line names, or note why it is skipped."""
    folder, need = STAGES[sys.argv[1]]
    with output(folder) as out:
        if need.applies(settings):
            import_module(f"pipelines.{sys.argv[1]}").main(settings, out)
        else:
            print(note := f"Skipped: only {need.words} needs this stage.")
            (out / "skipped.txt").write_text(f"{note}\n")


if __name__ == "__main__":
    run(main)
