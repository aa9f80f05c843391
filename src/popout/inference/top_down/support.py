"""A concept, encoded and described by one model."""

import math
import statistics
from dataclasses import dataclass

from torch import Tensor

from popout.backbones.encoder import Encoder
from popout.inference.top_down.tiling import SMALL
from popout.inference.views import PatchScene, View, encode_views
from popout.modeling.association import MEAN, MIDDLE, Association
from popout.modeling.crops import Crops, within
from popout.modeling.prompts import ExemplarPriors, Pair, Prompts
from popout.structures.boxes import side
from popout.structures.concept import Concept, Context

SAME_SIZE = 1.25  # the ratio of two images' sides up to which they are taken to share a scale


@dataclass(frozen=True)
class SupportFeatures:
    prompts: Prompts
    means: Pair  # as seen in their own scenes, where those are known
    middles: Pair
    colours: Tensor
    log_aspects: Tensor
    contexts: list[Context]  # of the boxed exemplars
    rival: "SupportFeatures | None"  # the counter-examples, as a concept of their own

    @classmethod
    def of(cls, concept: Concept, association: Association, encoder: Encoder) -> "SupportFeatures":
        exemplars = concept.like + concept.unlike
        crops = as_crops([PatchScene(exemplar.crop, encoder) for exemplar in exemplars])
        described, colours = association.appearance(crops)
        in_place = described.clone()
        scenes: dict[bytes, PatchScene] = {}  # boxes on one image share its encoding
        for i, context in enumerate(exemplar.context for exemplar in exemplars):
            if context:
                scene = scenes.setdefault(context.view.rgb.tobytes(), PatchScene(context.view, encoder))
                inside = within(scene.features(scene.whole), context.shares)
                in_place[i : i + 1], colours[i : i + 1] = association.appearance(Crops.of([inside]))

        def of_side(ours: slice, theirs: slice, rival: "SupportFeatures | None") -> "SupportFeatures":
            like, unlike = in_place[None, ours], in_place[None, theirs]
            aspects = in_place.new_tensor([[one.crop.rgb.width / one.crop.rgb.height for one in exemplars[ours]]])
            return cls(
                association.prompts(described[None, ours], described[None, theirs]),
                (like[:, :, MEAN], unlike[:, :, MEAN]),
                (like[:, :, MIDDLE], unlike[:, :, MIDDLE]),
                colours[None, ours],
                aspects.log(),
                [exemplar.context for exemplar in exemplars[ours] if exemplar.context],
                rival,
            )

        liked, unliked = slice(len(concept.like)), slice(len(concept.like), None)
        return of_side(liked, unliked, of_side(unliked, liked, None) if concept.unlike else None)

    def small_size(self) -> float | None:
        """The objects' side in pixels, if they were small in their own images. They are taken to keep that size."""
        if self.contexts and statistics.median(c.box_side / c.image_side for c in self.contexts) < SMALL:
            return statistics.median(context.box_side for context in self.contexts)
        return None

    def setting(self, scene: PatchScene, view: View) -> ExemplarPriors:
        """Sizes count as evidence only from images as large as this one, such as frames from the same camera."""
        image_side = side(scene.whole.window)
        cell = side(view.window) / math.sqrt(math.prod(scene.features(view).shape))
        sides = [c.box_side / cell for c in self.contexts if 1 / SAME_SIZE <= c.image_side / image_side <= SAME_SIZE]
        log_sides = self.log_aspects.new_tensor([sides]).log()
        return ExemplarPriors(self.means, self.middles, self.colours, self.log_aspects, log_sides)


def as_crops(scenes: list[PatchScene]) -> Crops:
    encode_views([(scene, scene.as_crop) for scene in scenes])
    return Crops.of([s.features(s.as_crop) for s in scenes], [s.opacity(s.as_crop) for s in scenes])
