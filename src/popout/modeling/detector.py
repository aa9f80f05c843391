"""Background discrimination (He et al., section 3.3) on frozen features: a concept against a whole view at once.

The paper runs its network on some 500 windows and sums them (Eq 1). Here one small network reads the similarity of
every patch to the exemplars, and each patch's predicted box takes the place of a window.

Unless the concept is a base class, no input tells the base classes from other things. With such inputs, the encoder's
attention for one, the head does worse on novel classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.config import DetectorConfig, ModelConfig
from popout.modeling.association import Association
from popout.modeling.base_classes import BASE_CLASS_CHANNELS, base_class_inputs, with_logits
from popout.modeling.box_head import BoxHead
from popout.modeling.prompts import COMPARISONS, STATISTICS, ExemplarPriors, Pair, Prompts, compare, compare_scalars
from popout.structures.features import Features, cell_centres
from popout.structures.grid_boxes import cell_coverage

CUES = 4  # Channels of `ImageFeatures.cues`.
INPUT_CHANNELS = 11 * COMPARISONS + 3 + 5 * 4 + STATISTICS + CUES + 2 * BASE_CLASS_CHANNELS


@dataclass(frozen=True)
class ImageFeatures:
    """Everything about a view of N cells that doesn't depend on the concept, so that one more concept is cheap.

    A cell's "object" is the weighted mean of the cells in the box that it predicts. A batch of views has one more
    dimension in front of each tensor.
    """

    shape: tuple[int, int]  # Rows and columns.
    embedding: Tensor  # (C,)
    vectors: Tensor  # (3, N, C): each patch, its object, and the mean of the patches with an affinity to it.
    intermediates: Tensor  # (2, N, C): the intermediate features of the patch and of its object.
    classified: Tensor  # (2, 2 N, S): probabilities and logits that the patch, then its object, is of each base class.
    cosines: Tensor  # (N, N), between patches.
    affinity: Tensor  # (2, N, N), from `Features.attention_affinity`.
    centres: Tensor  # (2, C): the view's mean patch and intermediate feature, which hold its light and its domain.
    centred: Tensor  # (3, N, C): the patch and its intermediate feature less part of that, and its object less all.
    colours: Tensor  # (N, 3), of its object.
    xyxy: Tensor  # (N, 4), the box that each cell predicts, in cells.
    cues: Tensor  # (N, 4): that box's size, how far off its centre the cell is, and the two cosines to `centres`.


@dataclass(frozen=True)
class HeadOutputs:
    """The detector's outputs for M concepts. The logits of cells assume that the concept is in the view."""

    presence_logits: Tensor  # (2, ..., M): that the concept is in the view, by the head and by the best cosine alone.
    base_class: Tensor  # (M,), the probability that the concept is a base class.
    cosines: Tensor  # (..., M, N), of each patch to the exemplars' mean.
    mask_logits: Tensor  # (..., M, N): that the cell shows the concept.
    box_logits: Tensor  # (..., M, N): that the cell's box is an instance of it.

    @property
    def presence(self) -> Tensor:
        """The logits (..., M) that each concept is in the view. For a novel class, the cosine has half the say."""
        return self.presence_logits[0].lerp(self.presence_logits[1], (1 - self.base_class) / 2)

    @classmethod
    def join(cls, parts: Sequence[HeadOutputs]) -> HeadOutputs:
        """Concatenate the outputs for several concepts."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(torch.cat(each, dim) for each, dim in zip(fields, _CONCEPT_DIMS, strict=True)))

    def of(self, concepts: Tensor) -> HeadOutputs:
        """Return the outputs for the concepts that have these indices."""
        fields = zip(vars(self).values(), _CONCEPT_DIMS, strict=True)
        return HeadOutputs(*(values.index_select(dim, concepts) for values, dim in fields))

    def against(self, negatives: HeadOutputs, config: DetectorConfig) -> HeadOutputs:
        """Lower the logits wherever the counter-examples fit better than the exemplars. The head barely heeds them."""
        lead, weight = negatives.cosines - self.cosines, config.negative_weight
        where = (F.logsigmoid(self.mask_logits) + 8 * self.cosines).softmax(-1)
        overall, each = (where * lead).sum(-1).clamp(min=0), (lead - config.negative_slack).clamp(min=0)
        return replace(
            self,
            presence_logits=self.presence_logits - weight * overall,
            mask_logits=self.mask_logits - weight * each,
            box_logits=self.box_logits - weight * each,
        )


_CONCEPT_DIMS = (-1, -1, -2, -2, -2)  # Of each field of `HeadOutputs`.


class Detector(nn.Module):
    """The dense head behind `find`, and the box head whose boxes it rates."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self._intermediate_share = config.detector, config.association.intermediate_share
        self.box_head, width = BoxHead(config.encoder.width, config.box_head), config.detector.width
        self.plain = nn.Linear(COMPARISONS + STATISTICS, 1)
        nn.init.eye_(self.plain.weight)  # Training starts from the best cosine alone.
        self.embed = nn.Linear(INPUT_CHANNELS, width)
        self.blocks = nn.ModuleList([_Block(width), _Block(width)])
        self.patch_logits = nn.Linear(width, 2)
        self.presence = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, 1))

    def predict_boxes(self, view: Features, association: Association, affinity: Tensor) -> Tensor:
        """Return the box (..., N, 4) that each cell predicts, in cells, given the view's `attention_affinity`."""
        return self.box_head.predict(association.unit_patches(view.patches), affinity)

    def image_features(
        self, view: Features, association: Association, affinity: Tensor, xyxy: Tensor, domain: Tensor | None = None
    ) -> ImageFeatures:
        """Prepare a view or a batch for any concept, given its `affinity` and the `xyxy` from `predict_boxes`.

        Training may add a `domain` vector (C,) to all features, to imitate an unfamiliar domain.
        """
        cells, embedding = association.cells(view), association.unit_embeddings(view.embedding)
        if domain is not None:
            cells, embedding = _centred(cells, -domain), _centred(embedding, -domain)
        (patches, intermediate), centres, base = cells.unbind(-3), cells.mean(-2), association.base_classes
        centred = _centred(cells, self.config.centring_share * centres[..., None, :])
        product = centred[..., 0, :, :] @ centred[..., 0, :, :].mT
        cosines, inside = product.float(), cell_coverage(xyxy, *view.shape)
        in_box = inside.mul_(cosines.clamp(min=0).add_(0.05))
        in_box = in_box.div_(in_box.sum(-1, keepdim=True)).to(product.dtype)
        linked = (5 * cosines).add_(affinity[..., 1, :, :], alpha=3).softmax(-1)
        pooled = [F.normalize((weights @ patches).float(), dim=-1) for weights in (in_box, linked)]
        probabilities = base.classify(base.patch_probe, torch.cat([patches, intermediate], -1))
        sides, middles = xyxy[..., 2:] - xyxy[..., :2], (xyxy[..., 2:] + xyxy[..., :2]) / 2
        off_centre = ((cell_centres(*view.shape, xyxy.device) - middles) / sides).norm(dim=-1).clamp(max=1)
        typical = (cells @ centres[..., None])[..., 0].unbind(-2)
        return ImageFeatures(
            view.shape,
            embedding,
            torch.stack([patches, *pooled], -3),
            torch.stack([intermediate, F.normalize((in_box @ intermediate).float(), dim=-1)], -3),
            with_logits(torch.cat([probabilities, (in_box @ probabilities).float()], -2)),
            cosines,
            affinity,
            centres,
            torch.cat([centred, _centred(pooled[0], centres[..., :1, :])[..., None, :, :]], -3),
            (in_box @ view.colours.flatten(-3, -2).float()).float(),
            xyxy,
            torch.stack([sides.log().sum(-1) / 6, off_centre, *typical], -1),
        )

    def forward(self, image: ImageFeatures, prompts: Prompts, priors: ExemplarPriors) -> HeadOutputs:
        """Compare every cell of a view, or of a batch of views, with each of M concepts."""
        weights, count, share = prompts.weights, image.xyxy.shape[-2], self._intermediate_share
        vectors, (patches, intermediates, objects) = image.vectors.flatten(-3, -2), image.centred.unbind(-3)
        direct = compare(vectors, prompts.means, weights)
        matches = (prompts.parts.flatten(0, 2) @ vectors[..., :count, :].mT).float()
        matches = matches.unflatten(-2, prompts.parts.shape[:3])  # (..., M, K, parts, N)
        nearest = matches.amax(-2)
        parts = torch.stack([(nearest * weights[..., None]).sum(-2), nearest.amax(-2)], -1)
        parts_found = (matches.amax(-1).mean(-1) * weights).sum(-1, keepdim=True)  # Are all the exemplars' parts here?
        whole = compare(image.embedding[..., None, :], prompts.embeddings, weights)[..., 0, :]
        statistics = prompts.statistics.expand(*whole.shape[:-1], -1)
        in_scene = compare(vectors[..., : 2 * count, :], priors.means, weights)
        intermediate = compare(image.intermediates.flatten(-3, -2), priors.intermediates, weights)
        centre, intermediate_centre = image.centres[..., None, None, :].unbind(-4)
        centred = compare(objects, _centred_pair(priors.means, centre), weights)
        both = (prompts.means[0] + priors.means[0]) / 2, (prompts.means[1] + priors.means[1]) / 2
        part = self.config.centring_share
        contrast = compare(patches, _centred_pair(both, part * centre), weights).lerp(
            compare(intermediates, _centred_pair(priors.intermediates, part * intermediate_centre), weights), share
        )
        of_patches = [compared[..., :count, :] for compared in (direct, in_scene, intermediate)]
        plain = self._above_floor(((of_patches[0] + of_patches[1]) / 2).lerp(of_patches[2], share))
        width, height = (image.xyxy[..., 2:] - image.xyxy[..., :2]).log().unbind(-1)
        channels = [
            *torch.cat([direct, in_scene, intermediate], -2).split(count, -2),
            *(centred, contrast, plain, parts),
            *(compare_scalars(image.colours[..., i], priors.colours[..., i]) for i in range(3)),
            compare_scalars(width - height, priors.log_aspects),
            compare_scalars((width + height) / 2, priors.log_sides),
            torch.cat([whole, parts_found, statistics], -1)[..., None, :].expand(*plain.shape[:-1], -1),
            image.cues.float()[..., None, :, :].expand(*plain.shape[:-1], -1),
        ]
        base = base_class_inputs(prompts.routing, image.classified).split(count, -2)
        hidden = self.embed(torch.cat([4 * torch.cat(channels, -1) - 1, 2 * torch.cat(base, -1)], -1))
        for block in self.blocks:
            hidden = block(hidden.flatten(0, -3), image.shape).view_as(hidden)
        mask_logits, box_logits = (2 * self.patch_logits(hidden).float() - 2).unbind(-1)
        pooled = torch.cat([hidden.amax(-2), (mask_logits.softmax(-1)[..., None] * hidden).sum(-2)], -1)
        cosines = plain[..., 0]
        best = plain.take_along_dim(cosines.argmax(-1)[..., None, None], -2)[..., 0, :]
        presence = [2 * self.presence(pooled), 4 * self.plain(4 * torch.cat([best, statistics], -1) - 2)]
        presence_logits = torch.stack(presence)[..., 0].float()
        return HeadOutputs(presence_logits, prompts.routing.sum(1), cosines, mask_logits, box_logits)

    def _above_floor(self, compared: Tensor) -> Tensor:
        """Rescale the cosines from `compare` if even a view's least similar patches resemble the concept.

        In photographs that floor is 0. In an unfamiliar domain everything is alike, and the best patch proves nothing.
        """
        cosines, negative = compared.split([COMPARISONS - 1, 1], -1)
        floor = cosines.kthvalue(1 + compared.shape[-2] // 20, -2, keepdim=True).values
        floor = floor.clamp(0, self.config.max_cosine_floor)
        return torch.cat([(cosines - floor) / (1 - floor), negative], -1)


def _centred(vectors: Tensor, centre: Tensor) -> Tensor:
    return F.normalize(vectors - centre, dim=-1)


def _centred_pair(pair: Pair, centre: Tensor) -> Pair:
    return _centred(pair[0], centre), _centred(pair[1], centre)


class _Block(nn.Module):
    """A residual block in which each cell sees its neighbours, and the maximum and mean over the whole view."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.near = nn.Conv2d(width, width, 3, padding=1)
        self.anywhere = nn.Linear(2 * width, width)
        self.out = nn.Linear(width, width)

    def forward(self, hidden: Tensor, shape: tuple[int, int]) -> Tensor:
        """Update the `hidden` states (M, N, width) of a grid of this `shape`."""
        active = F.gelu(hidden)
        near = self.near(active.unflatten(1, shape).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1, 2)
        return hidden + self.out(F.gelu(near + self.anywhere(torch.cat([active.amax(1), active.mean(1)], -1)[:, None])))
