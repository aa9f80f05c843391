"""The base classes, which training showed, and a router that says whether a concept is one of them.

A few exemplars describe a class far worse than thousands do. So where the exemplars look like a fair sample of a base
class, its trained classifier joins the heads' inputs. For any other concept those inputs are exactly zero, so the heads
can't come to favour the base classes. Base classes have slots, not names. S is the number of slots.
"""

import torch
from torch import Tensor, nn

MASKED_LOGIT = -30.0
BASE_CLASS_CHANNELS = 3  # In the output of `base_class_inputs`.


class BaseClasses(nn.Module):
    """Linear classifiers of the base classes, and the router."""

    means: Tensor  # (S, C), of each class's unit descriptions. Unused slots are zero.
    crop_probe: Tensor  # (C + 1, 1 + S): a linear classifier of crops with its bias. Background comes first.
    patch_probe: Tensor  # (2 C + 1, 1 + S): the same for a scene's patches.
    available: Tensor  # (S,): false for the classes that `hide` has hidden.

    def __init__(self, channels: int, slots: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(slots, channels))
        self.register_buffer("crop_probe", torch.zeros(channels + 1, 1 + slots))
        self.register_buffer("patch_probe", torch.zeros(2 * channels + 1, 1 + slots))
        self.register_buffer("available", torch.ones(slots, dtype=torch.bool), persistent=False)
        self.router = nn.Sequential(nn.Linear(6, 32), nn.GELU(), nn.Linear(32, 1))

    def hide(self, share: float) -> None:
        """Hide about this share of the classes until the next call. In training, they stand in for novel classes."""
        self.available = torch.rand(len(self.means), device=self.means.device) >= share

    def usable(self) -> Tensor:
        """Return which slots are in use and not hidden (1 + S,). The first stands for "none of them"."""
        return nn.functional.pad(self.available & self.means.any(1), (1, 0), value=True)

    def route(self, exemplars: Tensor) -> Tensor:
        """From unit `exemplars` (M, K, C), return the logits (M, 1 + S) that each concept is novel or a base class."""
        count, tightness = exemplars.shape[1], (self.means**2).sum(1)
        products = (exemplars @ self.means.T).float()
        mutual_cosine = (exemplars.sum(1).square().sum(1, keepdim=True) - count) / max(count * (count - 1), 1)
        # This is an unbiased estimate of the squared distance between the two means. It is near 0 only for a fair
        # sample: one breed of dog is as far from all dogs as another animal is.
        distance = (mutual_cosine if count > 1 else tightness) - 2 * products.mean(1) + tightness
        length = tightness.sqrt().clamp(min=1e-3)
        inputs = [products.mean(1) / length, products.amin(1) / length, products.amax(1) / length, distance, tightness]
        logits = 4 * self.router(4 * torch.stack(torch.broadcast_tensors(*inputs, 0 * distance + 1 / count), -1) - 2)
        return nn.functional.pad(logits[..., 0].float(), (1, 0)).masked_fill(~self.usable(), MASKED_LOGIT)

    def classify(self, probe: Tensor, vectors: Tensor) -> Tensor:
        """Return the probability (..., S) that each of the `vectors` (..., C) is of each base class, by a `probe`."""
        logits = (vectors @ probe[:-1]).float() + probe[-1]
        return logits.masked_fill(~self.usable(), MASKED_LOGIT).softmax(-1)[..., 1:]


def with_logits(probabilities: Tensor) -> Tensor:
    """Stack probabilities (..., N, S) with their logits, scaled to about the same range: (..., 2, N, S)."""
    return torch.stack([probabilities, probabilities.logit(1e-4) / 8 + 0.5], -3)


def base_class_inputs(routing: Tensor, classified: Tensor) -> Tensor:
    """Return the heads' inputs (..., M, N, 3) from M concepts' `routing` (M, S) and the output of `with_logits`."""
    probability, logit = (routing @ classified.flatten(-3, -2).mT).float().chunk(2, -1)
    return torch.stack([probability, logit, routing.sum(1, keepdim=True).expand_as(logit)], -1)
