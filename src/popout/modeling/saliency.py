"""Bottom-up saliency: what a self-trained head says of each patch, spread over the patches that belong with it.

Siva et al. ask the similar images whether a patch is rare among them (Eq 6 to 8). On semantic features that fails,
since similar images then share the object too, unless they show the very same scene: see `fixtures`.
"""

from torch import Tensor, nn

from popout.modeling.projection import Projection

WIDTH = 96
SPREAD = 0.5  # the share of a cell's saliency that comes from the cells bound to it


class SaliencyHead(nn.Module):
    """It sees one patch at a time. Given attention or context too, it learns its teacher's mistakes."""

    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.space = Projection(channels)
        self.layers = nn.Sequential(nn.Dropout(0.1), nn.Linear(channels, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1))
        self.eval()

    def forward(self, unit: Tensor) -> Tensor:
        """Unit patches (N, C) to logits (N,)."""
        return self.layers(unit * unit.shape[1] ** 0.5)[:, 0]

    def of_prototypes(self, projected: Tensor) -> Tensor:
        """Probabilities. A prototype is a mean of patches, so it is judged more surely than any one of them."""
        return self(projected @ self.space.basis.T).sigmoid()


def affinity(unit: Tensor, binding: Tensor) -> Tensor:
    """How likely each two cells are to show one object, on a scale up to 1: (N, N)."""
    unlike = (unit @ unit.T).float().sub_(1).clamp_(max=0)
    return unlike.mul_(1.5).add_(binding[0], alpha=0.5).add_(binding[1], alpha=4).exp_()


def spread(saliency: Tensor, affinities: Tensor) -> Tensor:
    return saliency.lerp(affinities @ saliency / affinities.sum(1), SPREAD)
