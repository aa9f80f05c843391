"""He et al.'s stage 1: object against object, on jittered crops."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.top_down.association import Association, Metric, Prompts
from popout.training.episodes import Episodes
from popout.training.feature_store import CropStore
from popout.training.loop import Curves, optimise

CLASSES, QUERIES = 8, 5  # in a step, and for each class
POSITIVE_SHARE = 0.3  # of the loss, as the paper balances its samples


def centre_embeddings(association: Association, crops: CropStore) -> None:
    objects = np.linspace(0, len(crops.labels) - 1, min(len(crops.labels), 1000)).astype(int)
    association.embedding_centre.copy_(crops.read(objects, 0 * objects).embeddings.float().mean(0))


def train_association(
    association: Association, crops: CropStore, episodes: Episodes, steps: int, rate: float, metric_penalty: float
) -> Curves:
    def losses() -> dict[str, Tensor]:
        classes, (like, unlike) = episodes.some(episodes.classes, CLASSES), episodes.counts()
        drawn = np.stack([episodes.objects(label, like + QUERIES) for label in classes])
        background = episodes.random.permutation(episodes.background)[:QUERIES]
        exemplars, queries = drawn[:, :like], np.concatenate([drawn[:, like:].ravel(), background])
        objects = np.concatenate([exemplars.ravel(), queries])
        described = association.describe(crops.read(objects, episodes.copies_of(objects)), parts=False)
        liked = described[: exemplars.size].unflatten(0, exemplars.shape)
        logits = association(described[exemplars.size :], Prompts(liked, liked.roll(1, 0)[:, :unlike]))
        same = logits.new_tensor([[crops.labels[query] == label for query in queries] for label in classes])
        # A query from an exemplar's own image is too easy.
        fair = logits.new_tensor((episodes.sources[exemplars][..., None] != episodes.sources[queries]).all(1))
        errors = F.binary_cross_entropy_with_logits(logits, same, reduction="none")
        positive, negative = ((errors * kind).sum() / kind.sum().clamp(min=1) for kind in (fair * same, 1 - same))
        departure = torch.stack([m.departure() for m in association.modules() if isinstance(m, Metric)]).sum()
        return {"match": POSITIVE_SHARE * positive + (1 - POSITIVE_SHARE) * negative, "metric": metric_penalty * departure}

    return optimise("association", association.parameters(), losses, steps, rate)
