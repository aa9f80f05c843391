"""A concept's support features: its exemplars, encoded and described by one model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from popout.backbones.encoder import Encoder
from popout.inference.views import PatchScene, View, encode_views
from popout.modeling.association import INTERMEDIATE, MEAN, Association
from popout.modeling.crops import Crops
from popout.modeling.descriptors import describe_regions
from popout.modeling.exemplars import Exemplars, sample_templates, unit_cells
from popout.modeling.prompts import ExemplarPriors, Prompts
from popout.structures.boxes import side
from popout.structures.concept import Context, Exemplar


@dataclass(frozen=True)
class EncodedExemplar:
    """One exemplar's features. Each tensor is a batch of one."""

    cropped: Tensor  # From `Association.describe`, of the exemplar as a crop.
    in_scene: Tensor  # The same, as seen in its own scene if it has one.
    colour: Tensor
    region: Exemplars
    aspect: float  # Width over height.
    context: Context | None
    without_context: "EncodedExemplar | None" = None

    @property
    def bare(self) -> "EncodedExemplar":
        """The exemplar as it would be if only its crop had been given."""
        return self.without_context or self


def encode_exemplars(
    exemplars: Sequence[Exemplar], association: Association, encoder: Encoder
) -> list[EncodedExemplar]:
    """Encode each exemplar as a crop and, if it was given as a box, in its own scene too."""

    def region(scene: PatchScene, view: View, shares: Sequence[float]) -> Exemplars:
        features, box = scene.features(view), torch.tensor([shares], device=encoder.device)
        cells = torch.cat([unit_cells(features), association.cells(features)[:1]])
        xyxy = box * box.new_tensor(features.shape[::-1]).tile(2)
        descriptors = describe_regions(cells, scene.pixel_tensor(view), features.shape, xyxy)
        return Exemplars(*sample_templates(features, box), descriptors, box.new_zeros(1, dtype=torch.long))

    crops, encoded = [PatchScene(one.crop, encoder) for one in exemplars], []
    scenes: dict[bytes, PatchScene] = {}  # Boxes on one image share its encoding.
    descriptions, colours = association.appearance(as_crops(crops))
    for exemplar, crop, cropped, colour in zip(exemplars, crops, descriptions[:, None], colours[:, None], strict=True):
        whole = region(crop, crop.as_crop, [0.0, 0, 1, 1])
        one = EncodedExemplar(cropped, cropped, colour, whole, crop.width / crop.height, None)
        if context := exemplar.context:
            scene = scenes.setdefault(context.view.rgb.tobytes(), PatchScene(context.view, encoder))
            inside = association.appearance(Crops.from_box(scene.features(scene.whole), context.shares, encoder.config))
            one = EncodedExemplar(
                cropped, *inside, region(scene, scene.whole, context.shares), one.aspect, context, one
            )
        encoded.append(one)
    return encoded


@dataclass(frozen=True, eq=False)
class SupportFeatures:
    """Everything that the heads need to know of one concept."""

    prompts: Prompts
    priors: ExemplarPriors  # It has no sizes, since those depend on the view that is searched.
    regions: Exemplars
    contexts: list[Context]  # Of the exemplars that were given as boxes.
    negatives: "SupportFeatures | None"  # The counter-examples, as a concept of their own.

    @classmethod
    def of(
        cls, like: Sequence[EncodedExemplar], unlike: Sequence[EncodedExemplar], association: Association
    ) -> "SupportFeatures":
        """Combine a concept's encoded exemplars and counter-examples."""

        def support(wanted: Sequence[EncodedExemplar], unwanted: Sequence[EncodedExemplar]) -> "SupportFeatures":
            counts = [len(wanted), len(unwanted)]
            cropped = torch.cat([one.cropped for one in (*wanted, *unwanted)])[None].split(counts, 1)
            liked, unliked = torch.cat([one.in_scene for one in (*wanted, *unwanted)])[None].split(counts, 1)
            means, intermediates = ((liked[:, :, i], unliked[:, :, i]) for i in (MEAN, INTERMEDIATE))
            colours = torch.cat([one.colour for one in wanted])[None]
            aspects = colours.new_tensor([[one.aspect for one in wanted]])
            return cls(
                association.prompts(*cropped),
                ExemplarPriors(means, intermediates, colours, aspects.log(), aspects[:, :0]),
                Exemplars.join([one.region for one in wanted], [0] * len(wanted)),
                [one.context for one in wanted if one.context],
                None,
            )

        return replace(support(like, unlike), negatives=support(unlike, like) if unlike else None)

    def priors_in(self, scene: PatchScene, view: View, max_ratio: float) -> ExemplarPriors:
        """Return the detector's priors with the exemplars' sizes, in cells of `view`.

        A size counts only if its image's side is within `max_ratio` of this one's, as with frames from one camera.
        """
        sides = [context.box_side / scene.cell_side(view) for context in self._at_scale(scene, max_ratio)]
        return replace(self.priors, log_sides=self.priors.log_aspects.new_tensor([sides]).log())

    def size_prior(self, scene: PatchScene, view: View, max_ratio: float) -> Tensor:
        """Return what the exemplars say of their objects' size and shape in `view`, as PRIOR_CHANNELS numbers.

        They are the mean log side in cells (less 1.5), the mean log aspect, whether the side is known, the spreads of
        side and aspect, how far the images' own sizes differ, and 1 / K. Objects keep their share of the image.
        """
        contexts, aspects = self._at_scale(scene, max_ratio), self.priors.log_aspects[0]
        zooms = np.log([side(scene.whole.window) / context.image_side for context in contexts] or [1])
        sides = np.log([context.box_side / scene.cell_side(view) for context in contexts] or [math.exp(1.5)]) + zooms
        numbers = [sides.mean() - 1.5, 0, bool(contexts), 3 * sides.std(), 0, 3 * abs(zooms).mean(), 1 / len(aspects)]
        prior = aspects.new_tensor(np.array(numbers))
        prior[1], prior[4] = aspects.mean(), 3 * aspects.std(correction=0)
        return prior

    def _at_scale(self, scene: PatchScene, max_ratio: float) -> list[Context]:
        return [c for c in self.contexts if 1 / max_ratio <= c.image_side / side(scene.whole.window) <= max_ratio]


def as_crops(scenes: list[PatchScene]) -> Crops:
    """Encode each scene as the crop of one object, and batch them."""
    encode_views([(scene, scene.as_crop) for scene in scenes])
    features, opacities = [s.features(s.as_crop) for s in scenes], [s.opacity(s.as_crop) for s in scenes]
    return Crops.of(features, scenes[0].encoder.config, opacities)
