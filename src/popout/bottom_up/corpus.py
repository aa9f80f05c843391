"""The corpus: a faiss index of image embeddings, and a few quantised prototype patches for each image."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional as F

from popout.encoders.grid import Features
from popout.prototypes import cluster

INDEX_FILE, PROTOTYPES_FILE = "corpus.faiss", "corpus.safetensors"
SAME_IMAGE = 0.95  # cosine of embeddings, above which two images are one photograph, perhaps saved again


@dataclass(frozen=True)
class Corpus:
    stored_index: np.ndarray  # faiss's bytes, for an index of unit embeddings
    centre: Tensor  # (C,), the mean patch
    basis: Tensor  # (C, D), the patches' principal directions
    prototypes: Tensor  # (images, P, D) int8

    @classmethod
    def build(cls, sample: list[Features], views: Iterable[Features], prototypes: int, dimensions: int) -> "Corpus":
        """`sample` gives the statistics; `views` is every image, read once."""
        import faiss

        patches = torch.cat([view.patches.flatten(0, 1)[::5] for view in sample]).float()
        centre = patches.mean(0)
        patches = F.normalize(patches - centre, dim=-1)
        basis = torch.linalg.eigh(patches.T @ patches).eigenvectors[:, -dimensions:].contiguous()
        index = faiss.IndexScalarQuantizer(
            len(centre), faiss.ScalarQuantizer.QT_8bit_uniform, faiss.METRIC_INNER_PRODUCT
        )
        index.train(
            np.array([[-0.4] * index.d, [0.4] * index.d], np.float32)
        )  # the range of a unit embedding's entries
        quantised = []
        for view in views:
            index.add(_unit_embedding(view))
            projected = F.normalize((view.patches.flatten(0, 1).float() - centre) @ basis, dim=-1)
            centres = cluster(projected[None], 1 + view.attention.view(1, -1).float(), prototypes)[0]
            quantised.append((centres / centres.abs().amax(1, keepdim=True) * 127).round().to(torch.int8))
        return cls(faiss.serialize_index(index), centre, basis, torch.stack(quantised))

    @cached_property
    def index(self) -> Any:
        """Opened by the first search, so that `find` never pays for importing faiss."""
        import faiss

        return faiss.deserialize_index(self.stored_index)

    def __len__(self) -> int:
        return len(self.prototypes)

    def unit_patches(self, patches: Tensor) -> Tensor:
        return F.normalize(patches.float() - self.centre, dim=-1)

    def similar(self, view: Features, count: int) -> Tensor:
        """The numbers of up to `count` images most like `view`. An image is never its own neighbour."""
        cosines, numbers = (row[0] for row in self.index.search(_unit_embedding(view), min(count + 4, len(self))))
        return torch.from_numpy(numbers[cosines < SAME_IMAGE][:count]).to(self.prototypes.device)

    def cosines(self, unit_patches: Tensor, images: Tensor) -> Tensor:
        """(N, C) patches against the prototypes of some images: (N, images * P)."""
        prototypes = F.normalize(self.prototypes[images].flatten(0, 1).float(), dim=-1)
        return F.normalize(unit_patches @ self.basis, dim=-1) @ prototypes.T

    def save(self, folder: Path) -> None:
        (folder / INDEX_FILE).write_bytes(self.stored_index.tobytes())
        tensors = {"centre": self.centre, "basis": self.basis, "prototypes": self.prototypes}
        (folder / PROTOTYPES_FILE).write_bytes(save(tensors))

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Corpus":
        return cls(np.fromfile(folder / INDEX_FILE, np.uint8), **load_file(folder / PROTOTYPES_FILE, str(device)))


def _unit_embedding(view: Features) -> np.ndarray:
    return F.normalize(view.embedding.float(), dim=0)[None].cpu().numpy()
