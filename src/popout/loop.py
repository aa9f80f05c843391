"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from popout.errors import ModelError
from popout.progress import track

POINTS = 50  # on a curve

Curves = dict[str, list[tuple[int, float]]]


def seeded(seed: int) -> np.random.Generator:
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def optimise(
    name: str,
    parameters: Iterable[nn.Parameter],
    losses: Callable[[], dict[str, Tensor]],
    length: float,
    rate: float,
    decay: float = 0.05,
) -> Curves:
    """Minimise the sum of `losses()` by AdamW, warming up to `rate`, then down a cosine. Returns each one's curve."""
    parameters, steps = list(parameters), math.ceil(length)
    optimiser = torch.optim.AdamW(parameters, rate, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    curves: Curves = defaultdict(list)
    recent = defaultdict(list)
    for step in track(range(1, steps + 1), f"Training {name}"):
        for group in optimiser.param_groups:
            group["lr"] = rate * min(1, 20 * step / steps) * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        terms = losses()
        optimiser.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        if not nn.utils.clip_grad_norm_(parameters, 2.0).isfinite():
            raise ModelError(f"training {name} diverged at step {step}; lower its learning_rate")
        optimiser.step()
        for term, value in terms.items():
            recent[term].append(value.item())
        if step % math.ceil(steps / POINTS) == 0 or step == steps:
            for term in terms:
                curves[f"{name}/{term}"].append((step, float(np.mean(recent.pop(term)))))
    return dict(curves)
