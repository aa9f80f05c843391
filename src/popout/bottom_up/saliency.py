"""Bottom-up saliency: what a self-trained head says of each patch, and what the similar images' patches vote.

Siva et al. ask the similar images whether a patch is rare among them (Eq 6 to 8). On semantic features that fails,
since similar images then share the object too. We ask them instead whether a patch like this one was an object there.
"""

import torch
from torch import Tensor, nn

from popout.bottom_up.corpus import Corpus
from popout.encoders.grid import Features

SIMILAR_IMAGES = 20  # as in the paper
WIDTH = 96


class SaliencyHead(nn.Module):
    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Dropout(0.1), nn.Linear(channels, WIDTH))
        self.cues = nn.Linear(2, WIDTH)
        self.out = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, 1))

    def forward(self, patches: Tensor, attention: Tensor) -> Tensor:
        """Unit `patches` (N, C) and the class token's `attention` (N,) to logits (N,)."""
        attention = attention.float()
        kin = (10 * patches @ patches.T).softmax(1)
        cues = (torch.stack([attention, kin @ attention], -1) + 0.05).log()
        return self.out(self.embed(patches * patches.shape[1] ** 0.5) + self.cues(cues))[:, 0]


def corpus_vote(corpus: Corpus, objectness: Tensor, view: Features, patches: Tensor) -> Tensor | None:
    """For unit `patches` (N, C), the mean `objectness` (images, P) of the like prototypes in similar images."""
    similar = corpus.similar(view, SIMILAR_IMAGES)
    if not len(similar):
        return None
    return (20 * corpus.cosines(patches, similar)).softmax(1) @ objectness[similar].flatten().float()
