"""The one training loop."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from popout.errors import ModelError
from popout.io.progress import track
from popout.training.checkpoint import Checkpoint

POINTS = 50  # The most points on a loss curve.
MOMENTUM = 0.9

Curves = dict[str, list[tuple[int, float]]]  # Each loss's (step, mean value) points, by name.


def seeded(seed: int) -> np.random.Generator:
    """Seed torch, and return a NumPy generator with the same seed."""
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def optimise(
    name: str,
    parameters: Iterable[nn.Parameter],
    losses: Callable[[], dict[str, Tensor]],
    steps: float,
    rate: float,
    decay: float = 0.05,
    sgd: bool = False,
    checkpoint: Checkpoint | None = None,
    optimiser: torch.optim.Optimizer | None = None,
    before_step: Callable[[int], None] = lambda step: None,
) -> Curves:
    """Minimise the sum of the scalars from `losses()`, and return each one's curve under "NAME/LOSS".

    The optimiser is AdamW, warming up to the learning `rate` and then following a cosine down. With `sgd`, it is SGD
    with momentum at a constant rate. `steps` is rounded up, and `decay` is the weight decay. Given a `checkpoint`, a
    killed run resumes from it. Another `optimiser` may be given, and follows the same schedule. `before_step` is
    called with each step's number, from 1.
    """
    parameters, steps = list(parameters), math.ceil(steps)
    optimiser = optimiser or (
        torch.optim.SGD(parameters, rate, MOMENTUM, weight_decay=decay)
        if sgd
        else torch.optim.AdamW(parameters, rate, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    )
    progress = (checkpoint and checkpoint.restore(optimiser)) or {"step": 0, "curves": {}, "recent": {}}
    curves, recent = progress["curves"], progress["recent"]
    for step in track(range(progress["step"] + 1, steps + 1), f"Training {name}"):
        for group in [] if sgd else optimiser.param_groups:
            group["lr"] = rate * min(1, 20 * step / steps) * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        before_step(step)
        terms = losses()
        optimiser.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        if not nn.utils.clip_grad_norm_(parameters, math.inf if sgd else 2.0).isfinite():
            raise ModelError(f"training {name} diverged at step {step}; lower its learning_rate")
        optimiser.step()
        for term, value in terms.items():
            recent.setdefault(term, []).append(value.item())
        if step % math.ceil(steps / POINTS) == 0 or step == steps:
            for term in terms:
                curves.setdefault(f"{name}/{term}", []).append((step, float(np.mean(recent.pop(term)))))
        if checkpoint:
            checkpoint.save(optimiser, progress | {"step": step}, step == steps)
    return curves
