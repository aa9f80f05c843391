"""Training the mask head to imitate the masks that SAM makes from true boxes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from popout.backbones.encoder import Encoder
from popout.backbones.precision import mixed_precision
from popout.backbones.segmenter import Segmenter
from popout.config import MaskHeadConfig
from popout.data.dataset import Dataset, Record
from popout.errors import InputError
from popout.inference.masks import head_inputs, mask_windows
from popout.inference.segmentation import plan_windows, segment
from popout.inference.views import PatchScene
from popout.io.images import read_image
from popout.io.progress import track
from popout.modeling.mask_head import MaskHead
from popout.structures.boxes import paired_iou
from popout.training.loop import Curves, optimise, seeded

BATCH = 32
SIZE_EXPONENT = 0.75  # A data set's share of the images follows its size to this power, which favours variety.
MAX_OBJECTS = 12  # Objects that are taken from one image.
MIN_IOU = 0.6  # SAM's mask is a target only if its own estimate, and its box's IoU with the true box, reach this.
JITTERS = (0.0, 0.03, 0.06, 0.1)  # Each object gets a box for each of these deviations, as shares of its sides.


def train_mask_head(
    datasets: Sequence[Dataset],
    encoder: Encoder,
    segmenter: Segmenter,
    config: MaskHeadConfig,
    images: int,
    steps: int,
    rate: float,
    seed: int,
) -> tuple[MaskHead, Curves]:
    """Train a new head on up to `images` of the data sets' training images, and return it with its losses' curves.

    The examples stay in memory, and take up to about 1 MB for each image.
    """
    random = seeded(seed)
    records = track(_sample_records(datasets, images, random), "Segmenting true boxes")
    examples = [batch for record in records for batch in _examples(record, encoder, segmenter, config, random)]
    if not examples:
        raise InputError("the mask head has nothing to learn from: no training image has a box that SAM can segment")
    pixels, maps, targets = map(torch.cat, zip(*examples, strict=True))
    del examples
    head = MaskHead(config).to(encoder.device)

    def losses() -> dict[str, Tensor]:
        chosen = torch.from_numpy(random.integers(len(pixels), size=BATCH))
        colours, similarities, wanted = _augmented(pixels[chosen], maps[chosen].float(), targets[chosen] / 255, random)
        with mixed_precision(encoder.device):
            logits = head(colours, similarities)
        predicted = logits.sigmoid()
        dice = 2 * (predicted * wanted).sum((1, 2)) / (predicted + wanted).sum((1, 2))
        return {"pixels": F.binary_cross_entropy_with_logits(logits, wanted), "dice": 1 - dice.mean()}

    curves = optimise("masks", head.parameters(), losses, steps, rate)
    return head.eval(), curves


def _sample_records(datasets: Sequence[Dataset], count: int, random: np.random.Generator) -> list[Record]:
    groups = [[record for record in dataset.training() if record.instances] for dataset in datasets]
    records = [record for group in groups for record in group]
    weights = np.array([len(group) ** (SIZE_EXPONENT - 1) for group in groups for _ in group])
    return [records[i] for i in np.argsort(random.exponential(size=len(records)) / weights)[:count]]


def _examples(
    record: Record, encoder: Encoder, segmenter: Segmenter, config: MaskHeadConfig, random: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield batches of an image's pixels, maps and target masks (uint8), for jittered copies of its boxes."""
    scene = PatchScene(read_image(record.path), encoder)
    size, true = scene.raster.size, np.array([instance.xyxy for instance in record.instances or []], float)
    # SAM's encoder takes most of the time, so only the window with the most objects is used.
    _, members = max(plan_windows(true, size, segmenter.config), key=lambda planned: len(planned[1]))
    true = true[random.permutation(members)[:MAX_OBJECTS]]
    masks, tight, ious = segment(segmenter, scene, true)
    objects = np.flatnonzero(np.minimum(ious, paired_iou(tight, true)) >= MIN_IOU).repeat(len(JITTERS))
    deviations = np.resize(JITTERS, len(objects))[:, None] * np.tile(true[objects, 2:] - true[objects, :2], 2)
    xyxy = (true[objects] + random.normal(0, deviations)).clip(0, size * 2)
    windows = mask_windows(xyxy, size, config)
    for batch, pixels, maps in head_inputs(scene, xyxy, config):
        targets = np.stack([masks.sample(int(objects[i]), windows[i], config.samples, config.samples) for i in batch])
        yield pixels, maps.half(), torch.from_numpy(targets).to(pixels.device)


def _augmented(
    pixels: Tensor, maps: Tensor, targets: Tensor, random: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Mirror a batch at random, and sometimes transpose it, swap its colours or invert them."""
    if random.random() < 0.5:
        pixels, maps, targets = pixels.flip(2), maps.flip(3), targets.flip(2)
    if random.random() < 0.4:
        pixels, maps, targets = pixels.transpose(1, 2), maps.mT, targets.mT
    if random.random() < 0.5:
        pixels = pixels[..., random.permutation(3).tolist()]
    return (255 - pixels if random.random() < 0.2 else pixels).contiguous(), maps, targets
