"""Scenes that the corpus shows again and again, as a fixed camera does. There, what is rare is what pops out.

This is the paper's own idea (Siva et al., Eq 6 and 8). A few whole frames of each such scene are kept, and a patch is
common if most of them have one just like it, anywhere. So neither one odd frame nor the image itself can make it so.
A foreign object changes the features of the patches around it too, so a cell of its usual colour is common as well.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.preprocessing import SCENE_PATCHES
from popout.modeling.projection import DIMENSIONS, directions, quantise

FIXTURES_FILE = "fixtures.safetensors"
FRAMES, LEAST_FRAMES = 9, 6  # kept of a scene, and needed to make one
MOST_SCENES = 100
CELLS = round(1.03 * SCENE_PATCHES)  # no grid has more
SAME_SCENE = 0.95  # the cosine within which half of a frame's patches find their like in another
SAME_BACKDROP = 0.7  # the same, for a frame whose colours also lie as the scene's do
SAME_COLOUR = 0.06  # in the units of `cell_colours`
KIN = 0.6  # cosine of embeddings: images less alike are not compared
TRIED = 3  # scenes, for one image
USUAL = (0.06, 0.2)  # bounds: where every frame has something of its own, that still pops out


@dataclass(frozen=True)
class Frame:
    patches: Tensor  # (N, D), unit
    colours: Tensor  # (rows, columns, 3)

    def likeness(self, patches: Tensor) -> float:
        return float((self.patches[::5] @ patches.T).amax(1).median())


@dataclass(frozen=True)
class BackgroundModel:
    embeddings: Tensor  # (scenes, C), unit
    frames: Tensor  # (scenes, FRAMES, CELLS, D) int8, padded with zeros
    colours: Tensor  # (scenes, CELLS, 3), each cell's median
    usual: Tensor  # (scenes,), the distance from its like of the rarest patches in an ordinary frame

    @classmethod
    def find(cls, embeddings: Tensor, frame: Callable[[int], Frame]) -> "BackgroundModel":
        """Among images in no meaningful order, from their embeddings (images, C)."""
        unit = F.normalize(embeddings.float(), dim=1)
        frames = unit.new_zeros(0, FRAMES, CELLS, DIMENSIONS, dtype=torch.int8)
        kept = cls(unit[:0].clone(), frames, unit.new_zeros(0, CELLS, 3), unit.new_zeros(0))
        # Frames that share a foreign object are alike too. They belong to the scene that more frames show.
        for members in sorted(_alike(unit, frame), key=len, reverse=True):
            if len(kept) < MOST_SCENES and kept._scene_of(unit[members[0]], frame(members[0])) is None:
                fields = F.normalize(unit[members].mean(0), dim=0), *_keep([*map(frame, members[:FRAMES])])
                kept = cls(*(torch.cat([old, new[None]]) for old, new in zip(vars(kept).values(), fields, strict=True)))
        return kept

    def __len__(self) -> int:
        return len(self.usual)

    def rarity(self, embedding: Tensor, frame: Frame) -> Tensor | None:
        """How rare each patch is in its scene, from 0 to 1, if the image shows one of the scenes."""
        if (scene := self._scene_of(embedding, frame)) is None:
            return None
        kept = self.frames[scene]
        changed = (self._colour_changes(scene, frame) / SAME_COLOUR - 1).clamp(0, 1)
        distances = _distances(frame.patches, directions(kept[kept[:, 0].any(1)])) * changed
        least = torch.maximum(self.usual[scene], 0.35 * distances.max())
        return ((distances - least) / (0.03 + least / 2)).clamp(0, 1)

    def _scene_of(self, embedding: Tensor, frame: Frame) -> int | None:
        for scene in (self.embeddings @ embedding.float()).argsort(descending=True)[:TRIED].tolist():
            needed = SAME_BACKDROP if self._colour_changes(scene, frame).quantile(0.7) < SAME_COLOUR else SAME_SCENE
            if any(frame.likeness(directions(kept)) > needed for kept in self.frames[scene, :3]):
                return scene
        return None

    def _colour_changes(self, scene: int, frame: Frame) -> Tensor:
        """Apart from a change in the light."""
        changes = frame.colours.flatten(0, 1) - self.colours[scene, : len(frame.patches)]
        return (changes - changes.median(0).values).norm(dim=1)

    def save(self, folder: Path) -> None:
        save_file(vars(self), folder / FIXTURES_FILE)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "BackgroundModel":
        return cls(**load_file(folder / FIXTURES_FILE, str(device)))


def _alike(embeddings: Tensor, frame: Callable[[int], Frame]) -> Iterator[list[int]]:
    """Groups of images that show one scene. All its frames, not the nearest few: those may share a foreign object."""
    free = torch.ones(len(embeddings), dtype=torch.bool, device=embeddings.device)

    def same(a: Frame, b: Frame) -> bool:
        return a.colours.shape == b.colours.shape and a.likeness(b.patches) > SAME_SCENE

    for seed in range(len(embeddings)):
        cosines = embeddings @ embeddings[seed] * free
        kin = (cosines > KIN).nonzero()[:, 0].tolist()
        if free[seed] and len(kin) >= LEAST_FRAMES:
            own, last = frame(seed), int(cosines.topk(LEAST_FRAMES).indices[-1])
            members = [i for i in kin if same(frame(i), own)] if same(frame(last), own) else []
            if len(members) >= LEAST_FRAMES:
                free[members] = False
                yield members


def _distances(patches: Tensor, frames: Tensor) -> Tensor:
    """From each patch to its like in the median frame."""
    return 1 - (frames @ patches.T).amax(1).median(0).values


def _keep(frames: list[Frame]) -> tuple[Tensor, Tensor, Tensor]:
    patches, padding = torch.stack([frame.patches for frame in frames]), (0, 0, 0, CELLS - len(frames[0].patches))
    worst = [_distances(own, patches.roll(-i, 0)[1:]).quantile(0.995) for i, own in enumerate(patches)]
    colours = torch.stack([frame.colours.flatten(0, 1).float() for frame in frames]).median(0).values
    return (
        quantise(F.pad(patches, (*padding, 0, FRAMES - len(frames)))),
        F.pad(colours, padding),
        torch.stack(worst).median().clamp(*USUAL),
    )
