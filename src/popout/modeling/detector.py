"""Background discrimination (He et al., section 3.3) on frozen features: a concept against a whole view at once.

The paper runs its network on some 500 windows and sums them (Eq 1). Here one small network reads the similarity of
every patch to the exemplars, and each patch's predicted box takes the place of a window.

Nothing that tells the training classes from other things is an input, unless the concept is one of them: with such
cues, the encoder's attention for one, the head does worse on new classes.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.modeling.association import MIDDLE_SHARE, Association
from popout.modeling.base_classes import EVIDENCE, kind_evidence, with_odds
from popout.modeling.box_head import BoxHead
from popout.modeling.prompts import COMPARISONS, FACTS, ExemplarPriors, Pair, Prompts, compare, compare_measures
from popout.structures.features import Features, cell_centres
from popout.structures.grid_boxes import cover, paired_iou

WIDTH = 48
CUES = 4
CHANNELS = 11 * COMPARISONS + 3 + 5 * 4 + FACTS + CUES + 2 * EVIDENCE
SHARED = 0.6  # of the mean patch, which is taken from both sides of a cosine to bring out contrast
MOST_FLOOR = 0.45  # or a view that the concept fills would seem empty of it
AGREE = 0.65  # the IoU above which two cells' boxes are one
RIVAL_WEIGHT, RIVAL_SLACK = 40, 0.02  # of a difference of cosines in a logit, and its noise in one cell


@dataclass(frozen=True)
class ImageFeatures:
    """All that can be known of a view before a concept is named, so that one more concept is cheap."""

    shape: tuple[int, int]
    embedding: Tensor  # (C,)
    vectors: Tensor  # (3, N, C): each patch, the object in its box, and the mean of the patches bound to it
    middles: Tensor  # (2, N, C), of the patch and of that object
    chances: Tensor  # (2, 2 N, KINDS), with their odds: that the patch, and that object, are of each known kind
    cosines: Tensor  # (N, N), of each pair of patches
    binding: Tensor  # (2, N, N)
    centres: Tensor  # (2, C), the mean patch and middle, which hold what the whole view shares: its light, its domain
    centred: Tensor  # (3, N, C): each patch and its middle, less a part of that; and its object, less all of it
    colours: Tensor  # (N, 3), of that object
    xyxy: Tensor  # (N, 4) in cells
    cues: Tensor  # (N, CUES)

    def likeness(self, cells: Tensor) -> Tensor:
        """Of these Q cells to each cell, at most 1: their cosine and their two bindings, (Q, 3, N)."""
        return torch.cat([self.cosines[cells, None], self.binding[:, cells].exp().transpose(0, 1)], 1)

    @cached_property
    def agreeing(self) -> Tensor:
        """(N, N): 1 where two cells' boxes are one, and 0 elsewhere."""
        return (paired_iou(self.xyxy[:, None], self.xyxy) > AGREE).float()


@dataclass(frozen=True)
class HeadOutputs:
    """Logits for M concepts. The patches' are conditional on the concept being in the view."""

    opinions: Tensor  # (2, M): that the concept is present, by the head and by the best cosine alone
    known: Tensor  # (M,), not a logit: how far the concept is a known kind
    cosines: Tensor  # (M, N), of each patch to the exemplars' mean
    on_object: Tensor  # (M, N): the patch shows the concept
    box_right: Tensor  # (M, N): the patch's box is an instance of it

    @property
    def present(self) -> Tensor:
        """The two opinions are trained apart. The plain one keeps the head honest about objects unlike its classes."""
        return self.opinions[0].lerp(self.opinions[1], (1 - self.known) / 2)

    def of(self, concept: int) -> "HeadOutputs":
        opinions, *others = vars(self).values()
        return HeadOutputs(opinions[:, concept, None], *(values[concept, None] for values in others))

    def against(self, rival: "HeadOutputs") -> "HeadOutputs":
        """Less sure wherever the counter-examples fit better than the exemplars. The head alone barely heeds them."""
        beaten = rival.cosines - self.cosines
        where = (F.logsigmoid(self.on_object) + 8 * self.cosines).softmax(1)
        overall, each = (where * beaten).sum(1).clamp(min=0), (beaten - RIVAL_SLACK).clamp(min=0)
        return replace(
            self,
            opinions=self.opinions - RIVAL_WEIGHT * overall,
            on_object=self.on_object - RIVAL_WEIGHT * each,
            box_right=self.box_right - RIVAL_WEIGHT * each,
        )


class Detector(nn.Module):
    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.box_head = BoxHead(channels)
        self.plain = nn.Linear(COMPARISONS + FACTS, 1)
        nn.init.eye_(self.plain.weight)  # start from the best cosine alone
        self.embed = nn.Linear(CHANNELS, WIDTH)
        self.blocks = nn.ModuleList([_Block(), _Block()])
        self.patch_logits = nn.Linear(WIDTH, 2)
        self.presence = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1))

    def predict_boxes(self, view: Features, association: Association, binding: Tensor) -> Tensor:
        return self.box_head.predict(association.unit_patches(view.patches), binding)

    def survey(
        self, view: Features, association: Association, binding: Tensor, xyxy: Tensor, domain: Tensor | None = None
    ) -> ImageFeatures:
        """`binding` is the view's own, and `xyxy` the box head's prediction for it. Training may add a `domain`."""
        cells, embedding = association.cells(view), association.unit_embeddings(view.embedding)
        if domain is not None:
            cells, embedding = _less(cells, -domain), _less(embedding, -domain)
        (patches, middle), centres = cells, cells.mean(1)
        centred = _less(cells, SHARED * centres[:, None])
        product = centred[0] @ centred[0].T
        cosines, inside = product.float(), cover(xyxy, *view.shape)
        in_box, bound = inside * (cosines.clamp(min=0) + 0.05), (5 * cosines).add(binding[1], alpha=3).softmax(1)
        in_box = (in_box / in_box.sum(1, keepdim=True)).to(product.dtype)
        pooled = [F.normalize((weights @ patches).float(), dim=-1) for weights in (in_box, bound)]
        chances = association.kinds.classify(association.kinds.patch_probe, torch.cat([patches, middle], 1))
        sides, middles = xyxy[:, 2:] - xyxy[:, :2], (xyxy[:, 2:] + xyxy[:, :2]) / 2
        off_centre = ((cell_centres(*view.shape, xyxy.device) - middles) / sides).norm(dim=1).clamp(max=1)
        cues = torch.stack([sides.log().sum(1) / 6, off_centre, patches @ centres[0], middle @ centres[1]], -1).float()
        return ImageFeatures(
            view.shape,
            embedding,
            torch.stack([patches, *pooled]),
            torch.stack([middle, F.normalize((in_box @ middle).float(), dim=-1)]),
            with_odds(torch.cat([chances, (in_box @ chances).float()])),
            cosines,
            binding,
            centres,
            torch.cat([centred, _less(pooled[0], centres[0])[None]]),
            (in_box @ view.colours.flatten(0, 1).float()).float(),
            xyxy,
            cues,
        )

    def forward(self, survey: ImageFeatures, prompts: Prompts, setting: ExemplarPriors) -> HeadOutputs:
        weights, count = prompts.weights, len(survey.xyxy)
        direct = compare(survey.vectors.flatten(0, 1), prompts.means, weights)
        matches = F.linear(prompts.parts, survey.vectors[0]).float()  # (M, K, parts, N)
        nearest = matches.amax(2)
        parts = torch.stack([(nearest * weights[..., None]).sum(1), nearest.amax(1)], -1)
        found_again = (matches.amax(3).mean(2) * weights).sum(1, keepdim=True)  # are all the exemplars' parts here?
        whole = compare(survey.embedding[None], prompts.embeddings, weights)[:, 0]
        overall = torch.cat([whole, found_again, prompts.facts], -1)[:, None].expand(-1, count, -1)
        cues = survey.cues.expand(len(weights), -1, -1)
        in_place = compare(survey.vectors[:2].flatten(0, 1), setting.means, weights)
        middle = compare(survey.middles.flatten(0, 1), setting.middles, weights)
        centred = compare(survey.centred[2], _apart(setting.means, survey.centres[0]), weights)
        both = (prompts.means[0] + setting.means[0]) / 2, (prompts.means[1] + setting.means[1]) / 2
        contrast = compare(survey.centred[0], _apart(both, SHARED * survey.centres[0]), weights).lerp(
            compare(survey.centred[1], _apart(setting.middles, SHARED * survey.centres[1]), weights), MIDDLE_SHARE
        )
        plain = _above_floor(((direct[:, :count] + in_place[:, :count]) / 2).lerp(middle[:, :count], MIDDLE_SHARE))
        width, height = (survey.xyxy[:, 2:] - survey.xyxy[:, :2]).log().T
        measures = [
            *(compare_measures(survey.colours[:, i], setting.colours[..., i]) for i in range(3)),
            compare_measures(width - height, setting.log_aspects),
            compare_measures((width + height) / 2, setting.log_sides),
        ]
        channels = [
            *torch.cat([direct, in_place, middle], 1).split(count, 1),
            centred,
            contrast,
            plain,
            parts,
            *measures,
            overall,
            cues,
        ]
        known = kind_evidence(prompts.kinds, survey.chances).split(count, 1)
        hidden = self.embed(torch.cat([4 * torch.cat(channels, -1) - 1, 2 * torch.cat(known, -1)], -1))
        for block in self.blocks:
            hidden = block(hidden, survey.shape)
        on_object, box_right = (2 * self.patch_logits(hidden).float() - 2).unbind(-1)
        pooled = torch.cat([hidden.amax(1), (on_object.softmax(1)[..., None] * hidden).sum(1)], -1)
        cosines = plain[..., 0]
        best = plain.take_along_dim(cosines.argmax(1)[:, None, None], 1)[:, 0]
        opinions = [2 * self.presence(pooled), 4 * self.plain(4 * torch.cat([best, prompts.facts], -1) - 2)]
        return HeadOutputs(torch.cat(opinions, 1).T.float(), prompts.kinds.sum(1), cosines, on_object, box_right)


def _less(vectors: Tensor, centre: Tensor) -> Tensor:
    return F.normalize(vectors - centre, dim=-1)


def _above_floor(compared: Tensor) -> Tensor:
    """`compare`'s cosines (M, N, COMPARISONS), rescaled where even a view's least like patches resemble the concept.

    In photographs that floor is 0. In a strange domain everything is alike, and the best patch alone proves nothing.
    """
    cosines, rival = compared.split([COMPARISONS - 1, 1], -1)
    floor = cosines.kthvalue(1 + compared.shape[1] // 20, 1, keepdim=True).values.clamp(0, MOST_FLOOR)
    return torch.cat([(cosines - floor) / (1 - floor), rival], -1)


def _apart(pair: Pair, centre: Tensor) -> Pair:
    return _less(pair[0], centre), _less(pair[1], centre)


class _Block(nn.Module):
    """Each patch looks at its neighbours, and at the strongest and the usual evidence in the view."""

    def __init__(self) -> None:
        super().__init__()
        self.near = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.anywhere = nn.Linear(2 * WIDTH, WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, hidden: Tensor, shape: tuple[int, int]) -> Tensor:
        active = F.gelu(hidden)
        near = self.near(active.unflatten(1, shape).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1, 2)
        return hidden + self.out(F.gelu(near + self.anywhere(torch.cat([active.amax(1), active.mean(1)], -1)[:, None])))
