"""Detecting a trained model's own classes."""

from collections.abc import Sequence
from pathlib import Path

from popout.inference.outlines import Outliner
from popout.inference.top_down.search import Searcher
from popout.inference.views import PatchScene
from popout.structures.concept import Concept
from popout.structures.result import Result


class ClosedSetDetector:
    """The part of a trained model that knows its classes."""

    def __init__(self, folder: Path, searcher: Searcher, outliner: Outliner) -> None:
        self._searcher = searcher

    def detect(self, scene: PatchScene, concepts: Sequence[Concept], threshold: float) -> Result:
        """Return the boxes that score `threshold` or more. `concepts` are those of the model's classes."""
        return self._searcher.detect(scene, concepts, threshold)
