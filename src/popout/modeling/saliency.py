"""Bottom-up saliency: a self-trained head scores each patch, and the scores spread over the patches of one object.

Siva et al. ask the similar images whether a patch is rare among them (Eq 6 to 8). On semantic features that fails,
since similar images then share the object too. It works only for frames of one scene: see `BackgroundModel`.
"""

from torch import Tensor, nn

from popout.config import ModelConfig
from popout.modeling.projection import PatchSpace


class SaliencyHead(nn.Module):
    """Scores one patch at a time. Given attention or context too, it would learn its teacher's mistakes."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channels, width = config.encoder.width, config.discovery.head_width
        self.space = PatchSpace(channels, config.discovery.projection_width)
        self.layers = nn.Sequential(nn.Dropout(0.1), nn.Linear(channels, width), nn.GELU(), nn.Linear(width, 1))
        self.eval()

    def forward(self, unit: Tensor) -> Tensor:
        """Return the logits (...) that unit patches (..., C) show an object."""
        return self.layers(unit * unit.shape[-1] ** 0.5)[..., 0]

    def score_prototypes(self, projected: Tensor) -> Tensor:
        """Return the probabilities (...) that the corpus's projected prototypes (..., D) show an object."""
        return self(projected @ self.space.basis.T).sigmoid()


def object_affinity(unit: Tensor, attention_affinity: Tensor) -> Tensor:
    """Return how likely each two cells are to show one object (..., N, N), up to 1, from unit patches (..., N, C)."""
    distance = (unit @ unit.mT).float().sub_(1).clamp_(max=0)
    local, wide = attention_affinity.unbind(-3)
    return distance.mul_(1.5).add_(local, alpha=0.5).add_(wide, alpha=4).exp_()


def spread(saliency: Tensor, affinities: Tensor, share: float) -> Tensor:
    """Mix this `share` of its neighbours' saliency into each cell's (..., N), weighted by their `affinities`."""
    return saliency.lerp((affinities @ saliency[..., None])[..., 0] / affinities.sum(-1), share)
