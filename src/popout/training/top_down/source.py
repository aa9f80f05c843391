"""One source of training data for stage 2: labelled photographs, composed scenes or mined classes."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.data.episodes import Episodes
from popout.modeling.association import INTERMEDIATE, MEAN, Association
from popout.modeling.crops import Crops
from popout.modeling.prompts import ExemplarPriors, Prompts
from popout.training.top_down.targets import SceneTargets

# The share of episodes whose exemplars are boxes in their scenes, and not bare crops.
BOXED_SHARE = {"labelled": 0.25, "composed": 0.6, "mined": 0.25}
SIZED_SHARE = 0.7  # The share of those episodes in which the exemplars' sizes are given too.
BATCH = 32


@dataclass
class TrainingSource:
    """A source's scenes with their targets, and its objects, from which concepts are made."""

    episodes: Episodes
    targets: list[SceneTargets]
    predicted: dict[str, Tensor] = field(default_factory=dict)  # The box head's boxes, by each scene's key.

    @torch.no_grad()
    def describe(self, association: Association) -> None:
        """Describe every object once, both as a crop and in its scene. Call this before `concepts`."""
        crops, scenes = self.episodes.crops, self.episodes.scenes
        objects, copies = np.divmod(np.arange(len(crops.labels) * crops.copies), crops.copies)
        batches = (crops.read(objects[i : i + BATCH], copies[i : i + BATCH]) for i in range(0, len(objects), BATCH))
        self._cropped = torch.cat([association.describe(batch).half() for batch in batches]).unflatten(
            0, (-1, crops.copies)
        )
        in_place, sides = [], []
        for key, box in zip(crops.sources, crops.boxes, strict=True):
            view = scenes[key]
            in_place.append(
                association.appearance(Crops.from_box(view, box, self.episodes.config.encoder), parts=False)
            )
            sides.append((box[2:] - box[:2]) * view.shape[::-1])
        self._in_place, self._colours = (torch.cat(column) for column in zip(*in_place, strict=True))
        self._log_sides = self._in_place.new_tensor(np.log(sides))

    def concepts(
        self, association: Association, like: np.ndarray, unlike: np.ndarray, domain: Tensor
    ) -> tuple[Prompts, ExemplarPriors]:
        """Make M concepts from the numbers of their exemplars `like` (M, K) and counter-examples `unlike` (M, U).

        `domain` (C,) is added to all their features. See `domain_shift`.
        """
        cropped = (self._cropped[objects, self.episodes.copies_of(objects)] for objects in (like, unlike))
        prompts = association.prompts(*(F.normalize(described + domain, dim=-1) for described in cropped))
        liked, unliked = (F.normalize(self._in_place[objects] + domain, dim=-1) for objects in (like, unlike))
        width, height = self._log_sides[like].unbind(-1)
        boxed = self.episodes.random.random() < BOXED_SHARE[self.episodes.source]
        means = (liked[:, :, MEAN], unliked[:, :, MEAN]) if boxed else prompts.means
        intermediates = (liked[:, :, INTERMEDIATE], unliked[:, :, INTERMEDIATE]) if boxed else prompts.intermediates
        sized = boxed and self.episodes.random.random() < SIZED_SHARE
        return prompts, ExemplarPriors(
            means,
            intermediates,
            self._colours[like],
            width - height,
            ((width + height) / 2)[:, : like.shape[1] * sized],
        )
