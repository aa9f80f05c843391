"""Background discrimination (He et al., section 3.3) on frozen features: a concept against a whole view at once.

The paper runs its network on some 500 windows and sums them (Eq 1). Here one small network reads the similarity of
every patch to the exemplars, and each patch's predicted box takes the place of a window.

Nothing that tells the training classes from other things is an input: not association's memory, the encoder's
attention or the box head's confidence. With them the head does better on those classes, and worse on all others.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from popout.box_head import BoxHead, cover
from popout.encoders.grid import Features, cell_centres
from popout.top_down.association import Association
from popout.top_down.prompts import COMPARISONS, FACTS, Prompts, Setting, compare, compare_measures

WIDTH = 48
CUES = 3
CHANNELS = 7 * COMPARISONS + 3 + 5 * 4 + FACTS + CUES


@dataclass(frozen=True)
class Survey:
    """All that can be known of a view before a concept is named, so that one more concept is cheap."""

    shape: tuple[int, int]
    embedding: Tensor  # (C,)
    vectors: Tensor  # (3, N, C): each patch, the object in its box, and the mean of the patches like it
    centre: Tensor  # (C,), the mean patch, which holds what the whole view shares: its light, its domain
    centred: Tensor  # (N, C): each patch's object, less that
    colours: Tensor  # (N, 3), of that object
    xyxy: Tensor  # (N, 4) in cells
    cues: Tensor  # (N, CUES)


@dataclass(frozen=True)
class Evidence:
    """Logits for M concepts. The patches' are conditional on the concept being in the view."""

    opinions: Tensor  # (2, M): that the concept is present, by the head and by the best cosine alone
    cosines: Tensor  # (M, N), of each patch to the exemplars' mean
    on_object: Tensor  # (M, N): the patch shows the concept
    box_right: Tensor  # (M, N): the patch's box is an instance of it

    @property
    def present(self) -> Tensor:
        """The two opinions are trained apart. The plain one keeps the head honest about objects unlike its classes."""
        return self.opinions.mean(0)


class Detector(nn.Module):
    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.box_head = BoxHead(channels)
        self.plain = nn.Linear(COMPARISONS + FACTS, 1)
        self.embed = nn.Linear(CHANNELS, WIDTH)
        self.blocks = nn.ModuleList([_Block(), _Block()])
        self.patch_logits = nn.Linear(WIDTH, 2)
        self.presence = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1))

    def survey(self, view: Features, association: Association, xyxy: Tensor) -> Survey:
        """`xyxy` is the box head's prediction for this view."""
        grid = association.unit_patches(view.patches)
        patches = association.whiten(grid.flatten(0, 1))
        cosines, inside = (patches @ patches.T).float(), cover(xyxy, *view.shape)
        pooling = torch.stack([inside * (cosines.clamp(min=0) + 0.05), (8 * (cosines - 1)).exp()])
        pooled = F.normalize((pooling @ patches).float(), dim=-1)
        sides, middles = xyxy[:, 2:] - xyxy[:, :2], (xyxy[:, 2:] + xyxy[:, :2]) / 2
        off_centre = ((cell_centres(*view.shape, xyxy.device) - middles) / sides).norm(dim=1).clamp(max=1)
        cues = torch.stack([sides.log().sum(1) / 6, off_centre, cosines.mean(1)], -1)
        centre = patches.mean(0)
        colours = (pooling[0] / pooling[0].sum(1, keepdim=True) @ view.colours.flatten(0, 1).float()).float()
        embedding = association.unit_embeddings(view.embedding)
        vectors = torch.cat([patches[None], pooled])
        return Survey(view.shape, embedding, vectors, centre, _less(pooled[0], centre), colours, xyxy, cues)

    def forward(self, survey: Survey, prompts: Prompts, setting: Setting) -> Evidence:
        weights, count = prompts.weights, len(survey.xyxy)
        direct = compare(survey.vectors.flatten(0, 1), prompts.means, weights)
        matches = (prompts.parts @ survey.vectors[0].T).float()  # (M, K, parts, N)
        nearest = matches.amax(2)
        parts = torch.stack([(nearest * weights[..., None]).sum(1), nearest.amax(1)], -1)
        found_again = (matches.amax(3).mean(2) * weights).sum(1, keepdim=True)  # are all the exemplars' parts here?
        whole = compare(survey.embedding[None], prompts.embeddings, weights)[:, 0]
        overall = torch.cat([whole, found_again, prompts.facts], -1)[:, None].expand(-1, count, -1)
        cues = survey.cues.expand(len(weights), -1, -1)
        in_place = compare(survey.vectors[:2].flatten(0, 1), setting.means, weights)
        centred = compare(
            survey.centred, (_less(setting.means[0], survey.centre), _less(setting.means[1], survey.centre)), weights
        )
        width, height = (survey.xyxy[:, 2:] - survey.xyxy[:, :2]).log().T
        measures = [
            *(compare_measures(survey.colours[:, i], setting.colours[..., i]) for i in range(3)),
            compare_measures(width - height, setting.log_aspects),
            compare_measures((width + height) / 2, setting.log_sides),
        ]
        channels = [
            *torch.cat([direct, in_place], 1).split(count, 1),
            centred,
            parts,
            *measures,
            overall,
            cues,
        ]
        hidden = self.embed(4 * torch.cat(channels, -1) - 1)
        for block in self.blocks:
            hidden = block(hidden, survey.shape)
        on_object, box_right = (2 * self.patch_logits(hidden).float() - 2).unbind(-1)
        pooled = torch.cat([hidden.amax(1), (on_object.softmax(1)[..., None] * hidden).sum(1)], -1)
        cosines = direct[:, :count, 0]
        best = direct.take_along_dim(cosines.argmax(1)[:, None, None], 1)[:, 0]
        opinions = [2 * self.presence(pooled), 4 * self.plain(4 * torch.cat([best, prompts.facts], -1) - 2)]
        return Evidence(torch.cat(opinions, 1).T.float(), cosines, on_object, box_right)


def _less(vectors: Tensor, centre: Tensor) -> Tensor:
    return F.normalize(vectors - centre, dim=-1)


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
