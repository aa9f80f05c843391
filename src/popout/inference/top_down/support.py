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
    without_context: EncodedExemplar | None = None
    margin: np.ndarray | None = None  # From `measure_margin`.

    @property
    def bare(self) -> EncodedExemplar:
        """The exemplar as it would be if only its crop had been given."""
        return self.without_context or self


def encode_exemplars(
    exemplars: Sequence[Exemplar],
    association: Association,
    encoder: Encoder,
    scenes: dict[bytes, PatchScene] | None = None,
) -> list[EncodedExemplar]:
    """Encode each exemplar as a crop and, if it was given as a box, in its own scene too.

    Those `scenes` are kept in the given dictionary, by the bytes of their pixels.
    """

    def region(scene: PatchScene, view: View, shares: Sequence[float]) -> Exemplars:
        features, box = scene.features(view), torch.tensor([shares], device=encoder.device)
        cells = torch.cat([unit_cells(features), association.cells(features)[:1]])
        xyxy = box * box.new_tensor(features.shape[::-1]).tile(2)
        descriptors = describe_regions(cells, scene.pixel_tensor(view), features.shape, xyxy)
        return Exemplars(*sample_templates(features, box), descriptors, box.new_zeros(1, dtype=torch.long))

    crops, encoded = [PatchScene(one.crop, encoder) for one in exemplars], []
    scenes = {} if scenes is None else scenes  # Boxes on one image share its encoding.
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
    priors: ExemplarPriors  # Its sides are in pixels of the exemplars' own images.
    log_image_sides: Tensor  # (1, K), of those images. It is NaN for a bare crop.
    regions: Exemplars
    contexts: list[Context]  # Of the exemplars that were given as boxes.
    margins: list[np.ndarray]  # Of those whose margin has been measured.
    negatives: SupportFeatures | None  # The counter-examples, as a concept of their own.

    @classmethod
    def of(
        cls, like: Sequence[EncodedExemplar], unlike: Sequence[EncodedExemplar], association: Association
    ) -> SupportFeatures:
        """Combine a concept's encoded exemplars and counter-examples."""

        def support(wanted: Sequence[EncodedExemplar], unwanted: Sequence[EncodedExemplar]) -> SupportFeatures:
            counts = [len(wanted), len(unwanted)]
            cropped = torch.cat([one.cropped for one in (*wanted, *unwanted)])[None].split(counts, 1)
            liked, unliked = torch.cat([one.in_scene for one in (*wanted, *unwanted)])[None].split(counts, 1)
            means, intermediates = ((liked[:, :, i], unliked[:, :, i]) for i in (MEAN, INTERMEDIATE))
            colours = torch.cat([one.colour for one in wanted])[None]
            sides = [(c.box_side, c.image_side) if (c := one.context) else (math.nan,) * 2 for one in wanted]
            sizes = colours.new_tensor([[(one.aspect, *pair) for one, pair in zip(wanted, sides, strict=True)]])
            log_aspects, log_sides, log_image_sides = sizes.log().unbind(-1)
            return cls(
                association.prompts(*cropped),
                ExemplarPriors(means, intermediates, colours, log_aspects, log_sides),
                log_image_sides,
                Exemplars.join([one.region for one in wanted], [0] * len(wanted)),
                [one.context for one in wanted if one.context],
                [one.margin for one in wanted if one.margin is not None],
                None,
            )

        return replace(support(like, unlike), negatives=support(unlike, like) if unlike else None)


def as_crops(scenes: list[PatchScene]) -> Crops:
    """Encode each scene as the crop of one object, and batch them."""
    encode_views([(scene, scene.as_crop) for scene in scenes])
    features, opacities = [s.features(s.as_crop) for s in scenes], [s.opacity(s.as_crop) for s in scenes]
    return Crops.of(features, scenes[0].encoder.config, opacities)
