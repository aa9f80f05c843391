"""Episodes whose inputs have been computed beforehand, so that training never runs the encoder or the detector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from popout.inference.views import View
from popout.modeling.exemplars import Exemplars
from popout.modeling.region_heads import RegionInputs
from popout.structures.concept import Context
from popout.structures.raster import Raster
from popout.training.regions.episodes import Episode, Truth


@dataclass(frozen=True)
class Source:
    """The pictures that an example came from, which the segmenter needs."""

    raster: Raster
    view: View
    contexts: list[list[Context]]  # Of each concept.


@dataclass(frozen=True)
class Example:
    """An episode's inputs and truth. Half precision, and bytes for pixels, let thousands fit in memory."""

    stored: RegionInputs
    truth: Truth
    source: Source | None  # It is kept only for the ranker.

    @classmethod
    @torch.no_grad()
    def compute(cls, episode: Episode, for_ranker: bool) -> Example:
        """Run the encoder and the detector. Features take most of the memory, and are kept only `for_ranker`."""
        sought = episode.sought
        inputs = episode.search.region_inputs(sought.competitions[0], episode.search.detect(sought)[0])
        kept, nothing = slice(None if for_ranker else 0), torch.zeros(len(inputs.exemplars.concepts), 0)
        descriptors = [values[:, kept].half() for values in inputs.exemplars.descriptors]
        stored = replace(
            inputs,
            pixels=(255 * inputs.pixels + 127.5).round().byte(),
            view=inputs.view.half(),
            concepts=inputs.concepts.half(),
            cells=inputs.cells[kept].half(),
            exemplars=Exemplars(nothing, nothing, descriptors, inputs.exemplars.concepts),
        )
        contexts = [support.contexts for support in episode.supports]
        source = Source(episode.scene.raster, episode.view, contexts)
        return cls(stored, episode.truth, source if for_ranker else None)

    def of(self, concepts: Sequence[int]) -> tuple[RegionInputs, Truth]:
        """Return the inputs and the truth for a search of only these concepts."""
        stored, chosen = self.stored, torch.tensor(concepts, device=self.truth.xyxy.device)
        rows, numbers = (stored.exemplars.concepts[:, None] == chosen).nonzero().T
        descriptors = [values[rows].float() for values in stored.exemplars.descriptors]
        inputs = replace(
            stored,
            pixels=stored.pixels / 255 - 0.5,
            view=stored.view.float(),
            concepts=stored.concepts[chosen].float(),
            priors=stored.priors[chosen],
            cells=stored.cells.float(),
            exemplars=replace(stored.exemplars, descriptors=descriptors, concepts=numbers),
            competitors=stored.competitors[chosen][:, chosen],
        )
        return inputs, self.truth.of(concepts)
