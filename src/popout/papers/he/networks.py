"""He et al.'s intra-class association networks (section 3.1). Pixels are (..., side, side, 3) uint8."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from torch import Tensor, nn

from popout.backbones.resnet import ResNet
from popout.config import IMAGENET_MEAN, IMAGENET_STD
from popout.io.tensors import save_tensors

HIDDEN = 512


@dataclass(frozen=True)
class Layout:
    """A Siamese network with no exemplars is a plain classifier's trunk: the category-specific baseline."""

    architecture: Literal["unified", "siamese"]
    exemplars: int
    side: int  # of every input, in pixels
    layers: int  # of ResNet-18's four


class Network(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.unified = layout, layout.architecture == "unified"
        self.trunk = ResNet(1 + layout.exemplars if self.unified else 1, layout.layers)
        self.width = self.trunk.width * (1 if self.unified else 1 + layout.exemplars)
        self.judge = nn.Sequential(  # three fully connected layers, as VGG-f has
            nn.Linear(self.width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2)
        )
        self.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def apart(self, sets: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """All that can be worked out of S sets of exemplars and of B queries before they meet. S or B may be 0."""
        mean, std = (255 * self.trunk.conv1.weight.new_tensor(values) for values in (IMAGENET_MEAN, IMAGENET_STD))
        sets, queries = ((pixels.to(mean.device) - mean) / std for pixels in (sets, queries))
        if self.unified:
            stacked = sets.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2)
            return self.trunk.stem(stacked, slice(-3)), self.trunk.stem(queries.permute(0, 3, 1, 2), slice(-3, None))
        towers = self.trunk(self.trunk.stem(torch.cat([sets.flatten(0, 1), queries]).permute(0, 3, 1, 2), slice(3)))
        of_sets, of_queries = towers.split([len(sets) * self.layout.exemplars, len(queries)])
        return of_sets.reshape(len(sets), self.width - self.trunk.width), of_queries

    def together(self, sets: Tensor, queries: Tensor) -> Tensor:
        """The features (B, width) of each query with its set, or with the only set, from `apart`'s answers."""
        if self.unified:
            return self.trunk(sets + queries)
        return torch.cat([sets.expand(len(queries), -1), queries], 1)

    def save(self, file: Path) -> None:
        save_tensors(self.state_dict(), file, {"layout": json.dumps(vars(self.layout))})

    @classmethod
    def load(cls, file: Path) -> "Network":
        with safe_open(file, "pt") as stored:
            network = cls(Layout(**json.loads(stored.metadata()["layout"])))
            network.load_state_dict({name: stored.get_tensor(name) for name in network.state_dict()})
        return network


def squares(images: Sequence[Image.Image], side: int) -> Tensor:
    """As the paper feeds every patch: resized to a square, whatever its shape."""
    resized = [np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) for image in images]
    return torch.from_numpy(np.array(resized, np.uint8).reshape(len(images), side, side, 3))
