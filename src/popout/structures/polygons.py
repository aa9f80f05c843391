"""Turning a binary mask into polygons. Points are x and y, and lie on the corners of pixels."""

from collections.abc import Sequence

import numpy as np

TOLERANCE = 1.0  # Pixels by which a simplified outline may stray. It is just enough to straighten a staircase.
MIN_SIMPLIFIED_AREA = 400  # An outline around fewer pixels than this is kept exact.


def trace(mask: np.ndarray) -> list[list[np.ndarray]]:
    """Return the outlines (K, 2) of each connected part of a mask (H, W): its outer one, then those of its holes."""
    import cv2

    # OpenCV runs through the centres of the outermost pixels. At twice the size, each of those names a pixel's corner.
    doubled = mask.astype(np.uint8).repeat(2, 0).repeat(2, 1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    parts: dict[int, list[np.ndarray]] = {}
    for index, contour in enumerate(contours):
        corners, parent = (contour + 1) // 2, hierarchy[0, index, 3]
        simplified = cv2.approxPolyDP(corners, TOLERANCE * (cv2.contourArea(corners) >= MIN_SIMPLIFIED_AREA), True)
        outline = simplified if len(simplified) >= 4 else corners
        parts.setdefault(index if parent < 0 else parent, []).append(outline[:, 0])
    return list(parts.values())


def bridged(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """Join closed outlines (K, 2) into one polygon, by going to each and back along a line of no width."""
    from scipy.spatial import KDTree

    polygon = outlines[0]
    for outline in outlines[1:]:
        distances, nearest = KDTree(polygon).query(outline)
        entry = distances.argmin()
        polygon = np.vstack(
            [polygon[: nearest[entry] + 1], outline[entry:], outline[: entry + 1], polygon[nearest[entry] :]]
        )
    return polygon
