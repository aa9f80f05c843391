"""Training the saliency head on the teacher's pseudo-masks.

The head is smoother than they are. So after a first round it can tell which masks are wrong, and the next rounds
weight each mask by how far the two agree.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.modeling.saliency import SaliencyHead
from popout.training.bottom_up.corpus_features import CachedFeatures, CorpusFeatures
from popout.training.loop import Curves, optimise

BATCH_IMAGES = 4
ROUNDS = 4


def self_train(
    head: SaliencyHead,
    features: CorpusFeatures,
    sample: list[str],
    epochs: float,
    rate: float,
    random: np.random.Generator,
) -> Curves:
    """Train `head` on the `sample` for `epochs` in each round, and return the loss curves."""
    start, weights = {name: value.clone() for name, value in head.state_dict().items()}, [1.0] * len(sample)

    def losses() -> dict[str, Tensor]:
        errors = []
        for i in random.integers(len(sample), size=BATCH_IMAGES).tolist():
            cached = features.sampled[sample[i]]
            logits = head(head.space.unit(cached.patches))
            errors.append(weights[i] * F.binary_cross_entropy_with_logits(logits, cached.pseudo_mask.flatten()))
        return {"saliency": torch.stack(errors).mean()}

    curves: Curves = {}
    for number in range(ROUNDS):
        if number:
            weights = [_agreement(head, features.sampled[key]) ** number for key in sample]
        head.load_state_dict(start)
        head.train()
        curves |= optimise(
            f"discovery_{1 + number}", head.parameters(), losses, epochs * len(sample) / BATCH_IMAGES, rate
        )
        head.eval()
    return curves


@torch.no_grad()
def _agreement(head: SaliencyHead, cached: CachedFeatures) -> float:
    own, guess = (head(head.space.unit(cached.patches)).sigmoid() > 0.4).float(), cached.pseudo_mask.flatten()
    return float(own.minimum(guess).sum() / own.maximum(guess).sum().clamp(min=1))
