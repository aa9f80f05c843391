"""A concept's support features: its exemplars, encoded and described by one model."""

import math
import statistics
from dataclasses import dataclass, replace

from popout.backbones.encoder import Encoder
from popout.inference.views import PatchScene, View, encode_views
from popout.modeling.association import INTERMEDIATE, MEAN, Association
from popout.modeling.crops import Crops
from popout.modeling.prompts import ExemplarPriors, Prompts
from popout.structures.boxes import side
from popout.structures.concept import Concept, Context


@dataclass(frozen=True)
class SupportFeatures:
    """Everything that the heads need to know of one concept."""

    prompts: Prompts
    priors: ExemplarPriors  # It has no sizes, since those depend on the view that is searched.
    contexts: list[Context]  # Of the exemplars that were given as boxes.
    negatives: "SupportFeatures | None"  # The counter-examples, as a concept of their own.

    @classmethod
    def of(cls, concept: Concept, association: Association, encoder: Encoder) -> "SupportFeatures":
        """Encode each exemplar as a crop and, if it was given as a box, in its own scene too."""
        exemplars = concept.like + concept.unlike
        cropped, colours = association.appearance(as_crops([PatchScene(one.crop, encoder) for one in exemplars]))
        in_scene = cropped.clone()
        scenes: dict[bytes, PatchScene] = {}  # Boxes on one image share its encoding.
        for i, context in enumerate(exemplar.context for exemplar in exemplars):
            if context:
                scene = scenes.setdefault(context.view.rgb.tobytes(), PatchScene(context.view, encoder))
                inside = Crops.from_box(scene.features(scene.whole), context.shares, encoder.config)
                in_scene[i : i + 1], colours[i : i + 1] = association.appearance(inside)

        def support(wanted: slice, unwanted: slice, negatives: "SupportFeatures | None") -> "SupportFeatures":
            means, intermediates = (
                (in_scene[None, wanted, i], in_scene[None, unwanted, i]) for i in (MEAN, INTERMEDIATE)
            )
            aspects = in_scene.new_tensor([[one.crop.rgb.width / one.crop.rgb.height for one in exemplars[wanted]]])
            return cls(
                association.prompts(cropped[None, wanted], cropped[None, unwanted]),
                ExemplarPriors(means, intermediates, colours[None, wanted], aspects.log(), aspects[:, :0]),
                [exemplar.context for exemplar in exemplars[wanted] if exemplar.context],
                negatives,
            )

        liked, unliked = slice(len(concept.like)), slice(len(concept.like), None)
        return support(liked, unliked, support(unliked, liked, None) if concept.unlike else None)

    def small_side(self, small_share: float) -> float | None:
        """Return the objects' side in pixels, if it was under `small_share` of their own images' side."""
        if self.contexts and statistics.median(c.box_side / c.image_side for c in self.contexts) < small_share:
            return statistics.median(context.box_side for context in self.contexts)
        return None

    def priors_in(self, scene: PatchScene, view: View, max_ratio: float) -> ExemplarPriors:
        """Return the priors with the exemplars' sizes, in cells of `view`.

        A size counts only if its image's side is within `max_ratio` of this one's, as with frames from one camera.
        """
        image_side = side(scene.whole.window)
        cell = side(view.window) / math.sqrt(math.prod(scene.features(view).shape))
        sides = [c.box_side / cell for c in self.contexts if 1 / max_ratio <= c.image_side / image_side <= max_ratio]
        return replace(self.priors, log_sides=self.priors.log_aspects.new_tensor([sides]).log())


def as_crops(scenes: list[PatchScene]) -> Crops:
    """Encode each scene as the crop of one object, and batch them."""
    encode_views([(scene, scene.as_crop) for scene in scenes])
    features, opacities = [s.features(s.as_crop) for s in scenes], [s.opacity(s.as_crop) for s in scenes]
    return Crops.of(features, scenes[0].encoder.config, opacities)
