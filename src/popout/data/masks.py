"""Class masks in VOC's layout, which evaluation uses: finding them, and telling which class each number stands for."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from popout.data.dataset import Record
from popout.io.labels.parsed import enclosing
from popout.structures.boxes import iou

VOID = 255  # VOC's number for pixels that are neither object nor background, such as outlines.
MIN_AGREEMENT = 0.25  # The least mean IoU between a number's pixels and a class's boxes for one to name the other.


def read_mask(path: str | Path) -> np.ndarray:
    """Return a mask's class numbers (H, W), in which 0 is background, as a masked array that hides VOID."""
    with Image.open(path, formats=["PNG"]) as mask:
        return np.ma.masked_equal(np.asarray(mask), VOID)


def attach_masks(records: list[Record], unused: list[str]) -> tuple[list[Record], list[str]]:
    """Give each labelled record its mask, and return the records with the class of each mask number from 1.

    No file says what the numbers mean, and a subset of VOC keeps the numbers of the whole. So each number takes the
    class whose boxes lie where its pixels do, or else "". Classes that no mask shows follow the last number. Each mask
    that can't be used is described in `unused`.
    """
    overlaps, attached = defaultdict[int, list[dict[str, float]]](list), []
    for record in records:
        file = _mask_file(Path(record.path)) if record.instances is not None else None
        try:
            for number, by_class in _overlaps(np.ma.getdata(read_mask(file)), record).items() if file else ():
                overlaps[number].append(by_class)
            attached.append(replace(record, mask=str(file) if file else None))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            unused.append(f"{file}: {error}")
            attached.append(record)
    pairs = [
        (sum(by_class.get(label, 0) for by_class in images), number, label)
        for number, images in overlaps.items()
        for label in {label for by_class in images for label in by_class}
    ]
    names = [""] * max(overlaps, default=0)
    for total, number, label in sorted(pairs, reverse=True):
        if total >= MIN_AGREEMENT * len(overlaps[number]) and not names[number - 1] and label not in names:
            names[number - 1] = label
    classes = {instance.label for record in records for instance in record.instances or []}
    return attached, names + sorted(classes - set(names))


def _mask_file(image: Path) -> Path | None:
    files = (folder / "SegmentationClass" / f"{image.stem}.png" for folder in image.parents[:2])
    return next(filter(Path.is_file, files), None)


def _overlaps(mask: np.ndarray, record: Record) -> dict[int, dict[str, float]]:
    """For each mask number and class, return the IoU of the boxes around the one's pixels and the other's objects."""
    if mask.shape != (record.height, record.width) or mask.dtype != np.uint8:
        raise ValueError(f"it is not a grey or palette image of {record.width} x {record.height} pixels")
    corners = defaultdict[str, list[tuple[float, float]]](list)
    for instance in record.instances or []:
        corners[instance.label] += [instance.xyxy[:2], instance.xyxy[2:]]
    extents, overlaps = np.reshape([enclosing(points) for points in corners.values()], (-1, 4)), {}
    for number, found in enumerate(ndimage.find_objects(mask, VOID - 1), 1):
        if found:
            rows, columns = found
            extent = np.array([[columns.start, rows.start, columns.stop, rows.stop]])
            overlaps[number] = dict(zip(corners, iou(extent, extents)[0].tolist(), strict=True))
    return overlaps
