"""Cutting, jittering and encoding the object crops that association is learnt on."""

from pathlib import Path

import numpy as np

from popout.backbones.encoder import Encoder
from popout.data.augmentation import jittered_crop
from popout.data.dataset import Record
from popout.data.encoded import EncodedCrops
from popout.io.images import read_image
from popout.io.labels.entry import Box, whole_pixels
from popout.io.progress import track
from popout.modeling.crops import Crops
from popout.structures.boxes import intersection


def encode_crops(
    records: list[Record], encoder: Encoder, folder: Path, jitters: int, background_share: float, per_class: int
) -> None:
    """Encode up to `per_class` objects of each class in each image into `folder`, as `EncodedCrops`.

    Each object has a plain copy and `jitters` jittered ones. A `background_share` of the images also give one crop of
    background. Jitter is seeded by each image's content, so more images or more jitters change no earlier crop.
    """
    plans = [(record, _boxes_to_crop(record, background_share, per_class)) for record in records]
    objects = [
        (label, record.key, (np.array(box) / ([record.width, record.height] * 2)).tolist())
        for record, boxes in plans
        for label, box, _ in boxes
    ]
    store = EncodedCrops.create(folder, objects, 1 + jitters, encoder.config)
    done = 0
    for record, boxes in track(plans, "Encoding crops"):
        image = read_image(record.path).rgb
        for _, box, seed in boxes:
            copies = [image.crop(whole_pixels(box)), *(jittered_crop(image, box, seed + 1 + j) for j in range(jitters))]
            views = [encoder.fit(copy, encoder.config.crop_patches) for copy in copies]
            store.write(done, Crops.of(encoder.encode_crops(views), encoder.config))
            done += 1


def _boxes_to_crop(record: Record, background_share: float, per_class: int) -> list[tuple[str | None, Box, int]]:
    """Return the label, box and seed of an image's objects and, for some images, of a piece of background."""
    seed, instances = int(record.key[:7], 16), record.instances or []
    boxes: list[tuple[str | None, Box, int]] = []
    for i, instance in enumerate(instances):
        if not instance.difficult and sum(label == instance.label for label, _, _ in boxes) < per_class:
            boxes.append((instance.label, instance.xyxy, seed + 100 * i))
    random, size = np.random.default_rng(seed), np.array([record.width, record.height])
    if random.random() < background_share:
        sides = random.uniform(0.1, 0.5, (20, 2)) * size
        corners = random.random((20, 2)) * (size - sides)
        tries, taken = np.hstack([corners, corners + sides]), np.reshape([i.xyxy for i in instances], (-1, 4))
        clear = tries[~intersection(tries, taken).any(1)]
        boxes += [(None, tuple(box), seed) for box in clear[:1].tolist()]
    return boxes
