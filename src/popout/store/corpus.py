"""The corpus of `discover`: a faiss index of image embeddings, and a few quantised prototype patches for each image."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from popout.config import DiscoveryConfig
from popout.io.tensors import save_tensors
from popout.modeling.clustering import cluster
from popout.modeling.projection import dequantise, quantise
from popout.store.image_index import ImageIndex
from popout.structures.tensors import upload

PROTOTYPES_FILE = "corpus.safetensors"


@dataclass(frozen=True)
class CorpusEntry:
    """All that the corpus keeps of one image."""

    embedding: Tensor  # (C,)
    prototypes: Tensor  # (P, D) int8

    @classmethod
    def of(cls, embedding: Tensor, projected: Tensor, attention: Tensor, count: int) -> CorpusEntry:
        """Cluster an image's `projected` patches (N, D) into `count` prototypes, favouring those with `attention`."""
        return cls(embedding, quantise(cluster(projected[None], 1 + attention.view(1, -1).float(), count)[0]))


@dataclass(frozen=True)
class Corpus:
    """The unlabelled images that a model's discovery half compares a query with."""

    index: ImageIndex  # Of unit embeddings.
    prototypes: Tensor  # (images, P, D)

    @classmethod
    def build(cls, entries: Iterable[CorpusEntry], max_count: int) -> Corpus:
        """Build a corpus in one pass over `entries`, of which there are from 1 to `max_count`."""
        first, count = next(entries := iter(entries)), 0
        prototypes = first.prototypes.new_empty(max_count, *first.prototypes.shape)

        def embeddings() -> Iterator[np.ndarray]:
            nonlocal count
            for entry in chain([first], entries):
                prototypes[count], count = entry.prototypes, count + 1
                yield _unit(entry.embedding)

        return cls(ImageIndex.build(embeddings(), by_cosine=True), prototypes[:count])

    def __len__(self) -> int:
        return len(self.prototypes)

    def similar(self, embedding: Tensor, config: DiscoveryConfig) -> np.ndarray:
        """Return the numbers of the images that are most similar to one with this `embedding` (C,)."""
        return self.index.similar(_unit(embedding), config.similar_images, config.same_image_cosine, config.max_copies)

    def distance(self, embedding: Tensor) -> float:
        """Return 1 less the cosine between an `embedding` (C,) and the nearest image's."""
        return max(0.0, 1 - self.index.nearest(_unit(embedding)))

    def vote(
        self, similar: Sequence[np.ndarray], projected: Tensor, score: Callable[[Tensor], Tensor], sharpness: float
    ) -> Tensor:
        """Return, for each `projected` patch (B, N, D), the mean `score` of the prototypes like it in similar images.

        `similar` has the numbers of those images for each of the B. Where there are none, the votes are NaN.
        """
        most = max(1, *map(len, similar))
        numbers = upload(
            [np.pad(each, (0, most - len(each)), constant_values=-1) for each in similar], projected.device
        )
        prototypes = dequantise(self.prototypes[numbers].flatten(1, 2))
        padding = (numbers < 0).repeat_interleave(self.prototypes.shape[1], 1)[:, None]
        weights = (sharpness * projected @ prototypes.mT).masked_fill(padding, -torch.inf).softmax(2)
        return (weights @ score(prototypes)[..., None])[..., 0]

    def save(self, folder: Path) -> None:
        """Write the corpus into a model's folder."""
        self.index.save(folder)
        save_tensors({"prototypes": self.prototypes}, folder / PROTOTYPES_FILE)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Corpus:
        """Read the corpus from a model's folder."""
        return cls(ImageIndex.load(folder), **load_file(folder / PROTOTYPES_FILE, str(device)))


def _unit(embedding: Tensor) -> np.ndarray:
    return F.normalize(embedding.float(), dim=0).cpu().numpy()
