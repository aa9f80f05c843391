"""Instance masks from the mask head, for a model that has no segmenter."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from popout.backbones.precision import mixed_precision
from popout.config import MaskHeadConfig
from popout.inference.views import PatchScene, View
from popout.io.progress import watched
from popout.modeling.mask_head import MaskHead, cell_similarities, similarity_maps
from popout.structures.boxes import area, intersection
from popout.structures.covering import cover, with_margin
from popout.structures.masks import Masks
from popout.structures.raster import Raster

BATCH_BOXES = {"cpu": 32, "cuda": 1024}
MIN_SHOWN = 0.9  # A view can serve a box if it shows this share of it.


@torch.inference_mode()
def box_masks(head: MaskHead, scene: PatchScene, xyxy: np.ndarray) -> Masks:
    """Return the mask of the object in each of (N, 4) boxes, in pixels of the scene."""
    size, samples = scene.raster.size, head.config.samples
    grids = np.zeros((len(xyxy), samples, samples), np.uint8)
    for members, pixels, maps in watched(head_inputs(scene, xyxy, head.config), 0):
        with mixed_precision(maps.device):
            grids[members] = (255 * head(pixels, maps).sigmoid()).round().byte().cpu().numpy()
    return Masks(list(grids), mask_windows(xyxy, size, head.config), xyxy, size)


def mask_windows(xyxy: np.ndarray, size: tuple[int, int], config: MaskHeadConfig) -> np.ndarray:
    """Return the windows (N, 4) of whole pixels, inside the image, that the head reads around (N, 4) boxes."""
    wanted = with_margin(xyxy, config.margin)
    starts = np.floor(wanted[:, :2]).clip(0, np.subtract(size, 1))
    return np.hstack([starts, np.ceil(wanted[:, 2:]).clip(starts + 1, size)])


def head_inputs(
    scene: PatchScene, xyxy: np.ndarray, config: MaskHeadConfig
) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    """Yield batches of what `MaskHead` reads for (N, 4) boxes: the boxes' indices, their pixels and their maps."""
    windows, device = mask_windows(xyxy, scene.raster.size, config), scene.encoder.device
    for view, members in _choose_views(scene, xyxy, config):
        was_encoded, features = view == scene.whole or view in scene.encoded_views, scene.features(view)
        similarities = cell_similarities(features, scene.attention_affinity(view), config)
        if not was_encoded:
            scene.forget(view)
        for batch in np.array_split(members, math.ceil(len(members) / BATCH_BOXES[device.type])):
            pixels = np.stack([_window_pixels(scene.raster, window, config.samples) for window in windows[batch]])
            boxes, around = (similarities.new_tensor(view.to_cells(b[batch], features.shape)) for b in (xyxy, windows))
            maps = similarity_maps(similarities, features.shape, boxes, around, config)
            yield batch, torch.from_numpy(pixels).to(device), maps


def _choose_views(scene: PatchScene, xyxy: np.ndarray, config: MaskHeadConfig) -> Iterator[tuple[View, np.ndarray]]:
    """Yield views with the indices of their boxes: the closest encoded view of each box, unless it is too coarse."""
    views, patches = list(dict.fromkeys([scene.whole, *scene.encoded_views])), scene.encoder.config.scene_patches
    windows, areas = np.array([view.window for view in views], float), area(xyxy).clip(min=1e-9)
    cells = np.array([scene.cell_side(view) for view in views])
    best = np.where(intersection(xyxy, windows) >= MIN_SHOWN * areas[:, None], cells, np.inf).argmin(1)
    zoomed = (np.sqrt(areas) / config.zoomed_cells).clip(min=config.min_cell_pixels)
    coarse = (np.sqrt(areas) < config.min_cells * cells[best]) & (zoomed < cells[best])
    for index in np.unique(best[~coarse]):
        yield views[index], np.flatnonzero((best == index) & ~coarse)
    for window, members in cover(with_margin(xyxy[coarse], 0.5), zoomed[coarse] * patches**0.5, scene.raster.size):
        yield View(window), np.flatnonzero(coarse)[members]


def _window_pixels(raster: Raster, window: np.ndarray, samples: int) -> np.ndarray:
    """Resize a window to (samples, samples, 3) uint8, from the preview of a large JPEG if that has enough detail."""
    on_preview = window * (raster.preview.size * 2) / (raster.size * 2)
    image, box = (raster.preview, on_preview) if area(on_preview) >= samples**2 / 4 else (raster.rgb, window)
    return np.asarray(image.resize((samples, samples), Image.Resampling.BILINEAR, tuple(box), reducing_gap=1.5))
