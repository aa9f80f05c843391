"""Teaching the bottom-up half from unlabelled images.

The teacher's rough cuts train the saliency head, which is smoother than they are. Together they say which of the
corpus's prototypes lie on objects. The regions of the resulting maps then train the box head.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from popout.bottom_up.discovery import BottomUp
from popout.edges import stretch
from popout.progress import track
from popout.training.box_training import BoxLesson, train_box_head
from popout.training.feature_store import SceneStore
from popout.training.loop import Curves, optimise

SCENES = 4  # in a step
ZOOM = 4  # regions are traced on a map this much finer than the grid
SALIENT = 0.47
LEAST_CELLS, LEAST_SHARE = 2, 0.1  # of a region: its area, and that as a share of the image's largest


def self_train(
    half: BottomUp,
    scenes: SceneStore,
    guesses: dict[str, Tensor],
    epochs: float,
    box_epochs: float,
    rate: float,
    random: np.random.Generator,
) -> Curves:
    """`scenes` holds the corpus's images, in the corpus's order, and `guesses` the teacher's mask for each."""
    keys, corpus = scenes.keys(), half.corpus

    def look(key: str) -> tuple[Tensor, Tensor]:
        view = scenes[key]
        patches = corpus.unit_patches(view.patches).flatten(0, 1)
        return patches, half.saliency_head(patches, view.attention.flatten())

    def losses() -> dict[str, Tensor]:
        chosen = [keys[i] for i in random.integers(len(keys), size=SCENES)]
        errors = [F.binary_cross_entropy_with_logits(look(key)[1], guesses[key].flatten()) for key in chosen]
        return {"saliency": torch.stack(errors).mean()}

    half.train()
    curves = optimise("discovery", half.saliency_head.parameters(), losses, epochs * len(keys) / SCENES, rate)
    half.eval()
    with torch.no_grad():
        for number, key in enumerate(track(keys, "Labelling the corpus")):
            patches, logits = look(key)
            shares = (20 * corpus.cosines(patches, torch.tensor([number]))).softmax(1) + 1e-9
            half.objectness[number] = (logits.sigmoid() + guesses[key].flatten()) / 2 @ shares / shares.sum(0)
    lessons = [region_lesson(key, half.saliency(scenes[key])) for key in track(keys, "Tracing regions")]
    return curves | train_box_head(
        "discovery_boxes",
        half.box_head,
        lessons,
        lambda key: corpus.unit_patches(scenes[key].patches),
        box_epochs,
        rate,
        random,
    )


def region_lesson(key: str, saliency: Tensor) -> BoxLesson:
    """The connected salient regions, as objects."""
    rows, columns = saliency.shape
    regions, _ = ndimage.label(stretch(saliency.cpu().numpy(), ZOOM * columns, ZOOM * rows) > SALIENT)
    areas = np.bincount(regions.ravel())[1:] / ZOOM**2
    kept, spans = (
        np.flatnonzero(areas >= max(LEAST_CELLS, LEAST_SHARE * areas.max(initial=0))),
        ndimage.find_objects(regions),
    )
    xyxy = [(x.start, y.start, x.stop, y.stop) for y, x in (spans[i] for i in kept)]
    shares = (regions == 1 + kept[:, None, None]).reshape(-1, rows, ZOOM, columns, ZOOM).mean((2, 4))
    masks = (saliency.new_tensor(shares) * saliency).flatten(1)
    return BoxLesson(key, (rows, columns), saliency.new_tensor(xyxy).view(-1, 4) / ZOOM, masks)
