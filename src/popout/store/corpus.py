"""The corpus: a faiss index of image embeddings, and a few quantised prototype patches for each image."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from popout.modeling.clustering import cluster
from popout.modeling.projection import directions, quantise
from popout.store.image_index import ImageIndex

PROTOTYPES_FILE = "corpus.safetensors"
SAME_IMAGE = 0.85  # cosine of embeddings, above which two images may be one photograph, saved again
SHARPNESS = 20  # of a patch's choice among prototypes


@dataclass(frozen=True)
class Summary:
    """All that the corpus keeps of an image."""

    embedding: Tensor  # (C,)
    prototypes: Tensor  # (P, D) int8

    @classmethod
    def of(cls, embedding: Tensor, projected: Tensor, attention: Tensor, count: int) -> "Summary":
        return cls(embedding, quantise(cluster(projected[None], 1 + attention.view(1, -1).float(), count)[0]))


@dataclass(frozen=True)
class Corpus:
    index: ImageIndex  # of unit embeddings
    prototypes: Tensor  # (images, P, D)

    @classmethod
    def build(cls, summaries: Iterable[Summary], most: int) -> "Corpus":
        """From at least one summary and at most `most`, read once."""
        import faiss

        for number, summary in enumerate(summaries):
            if not number:
                size = len(summary.embedding)
                index = faiss.IndexScalarQuantizer(
                    size, faiss.ScalarQuantizer.QT_8bit_uniform, faiss.METRIC_INNER_PRODUCT
                )
                index.train(
                    np.array([[-0.4] * size, [0.4] * size], np.float32)
                )  # the range of a unit embedding's entries
                prototypes = summary.prototypes.new_empty(most, *summary.prototypes.shape)
            index.add(_unit(summary.embedding)[None])
            prototypes[number] = summary.prototypes
        return cls(ImageIndex(faiss.serialize_index(index)), prototypes[: index.ntotal])

    def __len__(self) -> int:
        return len(self.prototypes)

    def similar(self, embedding: Tensor) -> Tensor:
        return torch.from_numpy(self.index.similar(_unit(embedding), SAME_IMAGE)).to(self.prototypes.device)

    def distance(self, embedding: Tensor) -> float:
        return max(0.0, 1 - self.index.nearest(_unit(embedding)))

    def vote(self, embedding: Tensor, projected: Tensor, judge: Callable[[Tensor], Tensor]) -> Tensor | None:
        """For each patch (N, D), the mean of what `judge` says of the prototypes like it in the similar images."""
        similar = self.similar(embedding)
        if not len(similar):
            return None
        prototypes = directions(self.prototypes[similar].flatten(0, 1))
        return (SHARPNESS * projected @ prototypes.T).softmax(1) @ judge(prototypes)

    def save(self, folder: Path) -> None:
        self.index.save(folder)
        save_file({"prototypes": self.prototypes}, folder / PROTOTYPES_FILE)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Corpus":
        return cls(ImageIndex.load(folder), **load_file(folder / PROTOTYPES_FILE, str(device)))


def _unit(embedding: Tensor) -> np.ndarray:
    return F.normalize(embedding.float(), dim=0).cpu().numpy()
