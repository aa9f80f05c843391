"""Drawing a validation split: near-duplicate frames stay together, and adding images moves none."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from popout.errors import InputError
from popout.structures.saving import write_atomically

VERSION = 1
THUMBNAIL = 16  # The side of a thumbnail, in pixels.
# Two images are near-duplicates if their thumbnails correlate by this much. Under a fixed camera, the first threshold
# puts nearly all frames in one group, which can't be split, so the next is then tried.
NEAR = (0.96, 0.99, 0.998, 0.9999)
MAX_GROUP_SHARE = 0.8  # The largest share of the images that one group may hold.
BLOCK = 256  # How many thumbnails are compared with the others at once.

Sides = dict[str, str]  # "train" or "val", by the hash of an image's pixels.


def thumbnail(image: Image.Image) -> np.ndarray:
    """Return a unit vector (THUMBNAIL ** 2,) that saving again, resizing, noise, light and a shift barely change."""
    grey = np.asarray(image.convert("L").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR), np.float32).ravel()
    grey = grey - grey.mean()
    return grey / max(float(np.linalg.norm(grey)), 1e-6)


def near_groups(thumbnails: np.ndarray, pixels: Sequence[str], near: float = NEAR[0]) -> list[list[int]]:
    """Group the indices of N images, so that near-duplicates share a group, also through a chain of them.

    `thumbnails` is (N, D), `pixels` has each image's hash, and `near` is the least correlation that joins two images.
    """
    groups = np.unique(pixels, return_inverse=True)[1]  # A flat image correlates with nothing, not even its copy.
    for start in range(0, len(groups), BLOCK):
        alike = thumbnails[start : start + BLOCK] @ thumbnails[start:].T >= near
        for row in alike[alike.sum(1) > 1]:
            if (joined := groups[start:][row]).min() < joined.max():
                groups[np.isin(groups, joined)] = joined.min()
    order = groups.argsort(kind="stable")
    return [part.tolist() for part in np.split(order, 1 + np.flatnonzero(np.diff(groups[order]))) if len(part)]


def draw(thumbnails: np.ndarray, pixels: Sequence[str], val_share: float, earlier: Sides, whole: int = 0) -> Sides:
    """Assign each image to "train" or "val", by its hash in `pixels`. `thumbnails` is (N, D).

    Images in `earlier` stay where they were. A new near-duplicate of earlier images on both sides is left out.
    A group of up to `whole` near-duplicates is never broken up, even if that leaves one side empty.
    """
    for near in NEAR:
        groups = [sorted(pixels[i] for i in group) for group in near_groups(thumbnails, pixels, near)]
        if max(map(len, groups), default=0) <= max(MAX_GROUP_SHARE * len(pixels), whole):
            break
    sides, fresh = {key: earlier[key] for key in pixels if key in earlier}, []
    for group in sorted(groups):
        taken = {earlier[key] for key in group if key in earlier}
        if not taken:
            fresh.append(group)
            sides |= dict.fromkeys(group, "val" if int(group[0][:8], 16) < val_share * 16**8 else "train")
        elif len(taken) == 1:
            sides |= dict.fromkeys(group, *taken)
    if val_share and len(fresh) > 1 and len(set(sides.values())) == 1:  # A few long clips may all draw one side.
        fresh.sort(key=len)
        sides |= dict.fromkeys(fresh[-1], "train") if "val" in sides.values() else dict.fromkeys(fresh[0], "val")
    return sides


def load_splits(file: Path) -> Sides:
    """Read the draws that `save_splits` stored. A missing file holds none."""
    if not file.exists():
        return {}
    stored = json.loads(file.read_bytes())
    if stored["version"] > VERSION:
        raise InputError(f"{file} was written by a newer popout; upgrade, or delete it to draw the splits anew")
    return stored["sides"]


def save_splits(file: Path, sides: Sides) -> None:
    """Store draws, so that later ones keep to them."""
    write_atomically(file, json.dumps({"version": VERSION, "sides": sides}, sort_keys=True).encode())
