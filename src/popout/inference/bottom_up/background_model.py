"""A background model for scenes that the corpus shows again and again, as a fixed camera does.

There, what is rare is what pops out, which is the paper's own idea (Siva et al., Eq 6 and 8). A few whole frames of
each scene are kept, and a patch is common if most of them have one just like it, anywhere. So neither one odd frame nor
the image itself can make it common. A foreign object also changes the features of the patches around it, so a cell that
has its usual colour counts as common too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from popout.config import BackgroundConfig, ModelConfig
from popout.io.tensors import save_tensors
from popout.modeling.projection import dequantise, quantise
from popout.structures.features import max_cells

BACKGROUND_FILE = "fixtures.safetensors"
STORED = ("embeddings", "frames", "colours", "usual")  # The file's names for a `BackgroundModel`'s tensors.


@dataclass(frozen=True)
class Frame:
    """One image, as the background model sees it."""

    patches: Tensor  # (N, D), unit vectors.
    colours: Tensor  # (rows, columns, 3)

    def similarity(self, patches: Tensor) -> float:
        """Return the median cosine from this frame's patches to their best matches among `patches` (M, D)."""
        return float((self.patches[::5] @ patches.T).amax(1).median())


@dataclass(frozen=True)
class BackgroundModel:
    """The kept frames of each scene."""

    config: BackgroundConfig
    embeddings: Tensor  # (scenes, C), unit vectors.
    frames: Tensor  # (scenes, frames, cells, D) int8, padded with zeros.
    colours: Tensor  # (scenes, cells, 3), each cell's median.
    noise: Tensor  # (scenes,), how far the rarest patches of an ordinary frame are from their best matches.

    @classmethod
    def fit(cls, embeddings: Tensor, frame: Callable[[int], Frame], model: ModelConfig) -> BackgroundModel:
        """Find the scenes among images in any order, from their `embeddings` (images, C) and each one's `frame`."""
        unit, config = F.normalize(embeddings.float(), dim=1), model.background
        cells = max_cells(model.encoder.scene_patches)
        frames = unit.new_zeros(0, config.frames, cells, model.discovery.projection_width, dtype=torch.int8)
        kept = cls(config, unit[:0].clone(), frames, unit.new_zeros(0, cells, 3), unit.new_zeros(0))
        # Frames that share a foreign object are alike too. They belong to the scene that more frames show.
        for members in sorted(_scenes(unit, frame, config), key=len, reverse=True):
            if len(kept) < config.max_scenes and kept._scene_of(unit[members[0]], frame(members[0])) is None:
                scene = (
                    F.normalize(unit[members].mean(0), dim=0),
                    *kept._summary([*map(frame, members[: config.frames])]),
                )
                kept = cls(config, *(torch.cat([a, b[None]]) for a, b in zip(kept._tensors(), scene, strict=True)))
        return kept

    def __len__(self) -> int:
        return len(self.noise)

    def rarity(self, embedding: Tensor, frame: Frame) -> Tensor | None:
        """Return how rare each patch is in its scene (N,), from 0 to 1, or None if the image shows no known scene."""
        if (scene := self._scene_of(embedding, frame)) is None:
            return None
        kept = self.frames[scene]
        changed = (self._colour_changes(scene, frame) / self.config.same_colour_distance - 1).clamp(0, 1)
        distances = _distances(frame.patches, dequantise(kept[kept[:, 0].any(1)])) * changed
        least = torch.maximum(self.noise[scene], 0.35 * distances.max())
        return ((distances - least) / (0.03 + least / 2)).clamp(0, 1)

    def save(self, folder: Path) -> None:
        """Write the background model into a model's folder."""
        save_tensors(dict(zip(STORED, self._tensors(), strict=True)), folder / BACKGROUND_FILE)

    @classmethod
    def load(cls, folder: Path, config: BackgroundConfig, device: torch.device) -> BackgroundModel:
        """Read the background model from a model's folder."""
        return cls(config, *map(load_file(folder / BACKGROUND_FILE, str(device)).__getitem__, STORED))

    def _tensors(self) -> tuple[Tensor, ...]:
        return self.embeddings, self.frames, self.colours, self.noise

    def _scene_of(self, embedding: Tensor, frame: Frame) -> int | None:
        config = self.config
        for scene in (self.embeddings @ embedding.float()).argsort(descending=True)[: config.scenes_tried].tolist():
            same_layout = self._colour_changes(scene, frame).quantile(0.7) < config.same_colour_distance
            needed = config.same_layout_cosine if same_layout else config.same_scene_cosine
            if any(frame.similarity(dequantise(kept)) > needed for kept in self.frames[scene, :3]):
                return scene
        return None

    def _colour_changes(self, scene: int, frame: Frame) -> Tensor:
        """Return how far each cell's colour is from its usual one (N,), apart from any change in the light."""
        changes = frame.colours.flatten(0, 1) - self.colours[scene, : len(frame.patches)]
        return (changes - changes.median(0).values).norm(dim=1)

    def _summary(self, frames: list[Frame]) -> tuple[Tensor, Tensor, Tensor]:
        """Return one scene's padded frames, colours and noise."""
        patches = torch.stack([frame.patches for frame in frames])
        padding = (0, 0, 0, self.frames.shape[2] - patches.shape[1])
        worst = [_distances(own, patches.roll(-i, 0)[1:]).quantile(0.995) for i, own in enumerate(patches)]
        colours = torch.stack([frame.colours.flatten(0, 1).float() for frame in frames]).median(0).values
        return (
            quantise(F.pad(patches, (*padding, 0, self.config.frames - len(frames)))),
            F.pad(colours, padding),
            torch.stack(worst).median().clamp(*self.config.noise_range),
        )


def _scenes(embeddings: Tensor, frame: Callable[[int], Frame], config: BackgroundConfig) -> Iterator[list[int]]:
    """Yield the numbers of all the frames of each scene. The nearest few alone might share a foreign object."""
    free = torch.ones(len(embeddings), dtype=torch.bool, device=embeddings.device)

    def same(a: Frame, b: Frame) -> bool:
        return a.colours.shape == b.colours.shape and a.similarity(b.patches) > config.same_scene_cosine

    for seed in range(len(embeddings)):
        cosines = embeddings @ embeddings[seed] * free
        similar = (cosines > config.min_embedding_cosine).nonzero()[:, 0].tolist()
        if free[seed] and len(similar) >= config.min_frames:
            own, last = frame(seed), int(cosines.topk(config.min_frames).indices[-1])
            members = [i for i in similar if same(frame(i), own)] if same(frame(last), own) else []
            if len(members) >= config.min_frames:
                free[members] = False
                yield members


def _distances(patches: Tensor, frames: Tensor) -> Tensor:
    """Return each patch's cosine distance (N,) to its best match, in the median of the `frames` (F, M, D)."""
    return 1 - (frames @ patches.T).amax(1).median(0).values
