"""Teaching the saliency head from the teacher's rough cuts.

The head is smoother than they are. So after a first round it can tell which cuts went wrong, and the next rounds
learn from each as far as the two agree.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.modeling.saliency import SaliencyHead
from popout.training.bottom_up.corpus_features import CachedFeatures
from popout.training.loop import Curves, optimise

SCENES = 4  # in a step
ROUNDS = 4


def self_train(
    head: SaliencyHead, studies: Sequence[CachedFeatures], epochs: float, rate: float, random: np.random.Generator
) -> Curves:
    start, trust = {name: value.clone() for name, value in head.state_dict().items()}, [1.0] * len(studies)

    def losses() -> dict[str, Tensor]:
        errors = []
        for i in random.integers(len(studies), size=SCENES).tolist():
            study = studies[i]
            logits = head(head.space.unit(study.patches))
            errors.append(trust[i] * F.binary_cross_entropy_with_logits(logits, study.guess.flatten()))
        return {"saliency": torch.stack(errors).mean()}

    curves: Curves = {}
    for number in range(ROUNDS):
        if number:
            trust = [_agreement(head, study) ** number for study in studies]
        head.load_state_dict(start)
        head.train()
        curves |= optimise(f"discovery_{1 + number}", head.parameters(), losses, epochs * len(studies) / SCENES, rate)
        head.eval()
    return curves


@torch.no_grad()
def _agreement(head: SaliencyHead, study: CachedFeatures) -> float:
    own, guess = (head(head.space.unit(study.patches)).sigmoid() > 0.4).float(), study.guess.flatten()
    return float(own.minimum(guess).sum() / own.maximum(guess).sum().clamp(min=1))
