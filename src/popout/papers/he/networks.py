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

HIDDEN = 512  # Channels of the fully connected layers.


@dataclass(frozen=True)
class Layout:
    """The shape of a network, which is stored with its weights."""

    architecture: Literal["unified", "siamese"]
    exemplars: int  # With none, a Siamese network is a classifier's trunk: the category-specific baseline.
    side: int  # Pixels across each square input.
    layers: int  # How many of ResNet-18's four layers are used.


class Network(nn.Module):
    """Says whether a query shows the same class as a set of exemplars.

    The unified network stacks all the images as channels of one input. The Siamese one encodes each of them apart.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.unified = layout, layout.architecture == "unified"
        self.trunk = ResNet(1 + layout.exemplars if self.unified else 1, layout.layers)
        self.width = self.trunk.width * (1 if self.unified else 1 + layout.exemplars)
        self.judge = nn.Sequential(  # The same-or-different head: three fully connected layers, as VGG-f has.
            nn.Linear(self.width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2)
        )
        self.to(memory_format=torch.channels_last).eval()

    def encode_inputs(self, sets: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Run the layers that come before `sets` (S, K, side, side, 3) meet `queries` (B, side, side, 3).

        Returns a tensor for each, for `pair_features`. S or B may be 0.
        """
        mean, std = (255 * self.trunk.conv1.weight.new_tensor(values) for values in (IMAGENET_MEAN, IMAGENET_STD))
        sets, queries = ((pixels.to(mean.device) - mean) / std for pixels in (sets, queries))
        if self.unified:
            stacked = sets.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2)
            return self.trunk.stem(stacked, slice(-3)), self.trunk.stem(queries.permute(0, 3, 1, 2), slice(-3, None))
        towers = self.trunk(self.trunk.stem(torch.cat([sets.flatten(0, 1), queries]).permute(0, 3, 1, 2), slice(3)))
        of_sets, of_queries = towers.split([len(sets) * self.layout.exemplars, len(queries)])
        return of_sets.reshape(len(sets), self.width - self.trunk.width), of_queries

    def pair_features(self, sets: Tensor, queries: Tensor) -> Tensor:
        """Return the features (B, width) of each encoded query with its own encoded set, or with the only set."""
        if self.unified:
            return self.trunk(sets + queries)
        return torch.cat([sets.expand(len(queries), -1), queries], 1)

    def save(self, file: Path) -> None:
        """Write the weights and the layout to a safetensors file."""
        save_tensors(self.state_dict(), file, {"layout": json.dumps(vars(self.layout))})

    @classmethod
    def load(cls, file: Path) -> Network:
        """Read a network that `save` wrote."""
        with safe_open(file, "pt") as stored:
            network = cls(Layout(**json.loads(stored.metadata()["layout"])))
            network.load_state_dict({name: stored.get_tensor(name) for name in network.state_dict()})
        return network


def squares(images: Sequence[Image.Image], side: int) -> Tensor:
    """Resize images to squares whatever their shape, as the paper does: (N, side, side, 3) uint8."""
    resized = [np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) for image in images]
    return torch.from_numpy(np.array(resized, np.uint8).reshape(len(images), side, side, 3))
