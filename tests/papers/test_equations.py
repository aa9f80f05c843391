"""The vectorised code against plain, slow transcriptions of the papers' equations."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import rgb2lab
from skimage.segmentation import felzenszwalb

from pipelines.settings import read_settings
from popout.papers.he.windows import WindowSum, positive, sliding_windows
from popout.papers.siva import density, descriptors, proposals
from popout.structures.boxes import Boxes, iou
from tests.imports import ROOT

CONFIG = read_settings(ROOT / "params.yaml").paper.config()


def cells(rows, columns):
    return {(i, j): np.array([(j + 0.5) / columns, (i + 0.5) / rows]) for i, j in product(range(rows), range(columns))}


def squared(a, b):
    return float(((a - b) ** 2).sum())


def test_a_patch_is_its_lab_pixels_and_its_sift(photos):
    image = photos["astronaut"].resize((48, 40))
    lab, (y, x) = rgb2lab(np.asarray(image)) / 100, (18, 22)
    dy, dx = np.gradient(descriptors.lab(image)[..., 0])
    sift = np.zeros((4, 4, 8))
    for row, column, i, j, k in product(range(y - 9, y + 10), range(x - 9, x + 10), range(4), range(4), range(8)):
        turn = math.atan2(dy[row, column], dx[row, column]) / (math.pi / 4)
        offs = (row - y + 6 - 4 * i) / 4, (column - x + 6 - 4 * j) / 4, (turn - k + 4) % 8 - 4
        sift[i, j, k] += math.hypot(dx[row, column], dy[row, column]) * math.prod(max(0, 1 - abs(o)) for o in offs)
    sift = np.minimum(sift / np.linalg.norm(sift), 0.2).ravel()
    ours = descriptors.patches(image, 4, 0.5)[2, 3]
    assert np.allclose(7 * ours[:147], lab[y - 3 : y + 4, x - 3 : x + 4].transpose(2, 0, 1).ravel(), atol=0.01)
    assert np.allclose(ours[147:], 0.5 * sift / np.linalg.norm(sift), atol=1e-4)


def test_gist_tells_orientations_and_places():
    stripes = np.full((128, 128), 128.0)
    stripes[:32, 96:] += 100 * np.sin(2 * np.pi * 0.3 * np.arange(32))
    energy = descriptors.gist(Image.fromarray(stripes.astype(np.uint8))).reshape(4, 8, 4, 4)
    assert np.unravel_index(energy.argmax(), energy.shape) == (0, 0, 0, 3)


@pytest.mark.parametrize(("across", "within"), [(True, True), (True, False), (False, True)])
def test_equations_6_to_8(across, within):
    random, places = np.random.default_rng(0), cells(4, 5)
    own, others, p = random.random((4, 5, 6)), random.random((30, 6)), np.zeros((4, 5))
    for x in places:
        d = sorted(squared(own[x], y) for y in others)
        d_i = sorted(squared(own[x], own[y]) / (1 + 3 * squared(places[x], places[y])) for y in places if y != x)
        p[x] = sum(math.exp(-distance) for distance in d[:3] * across + d_i[:3] * within)
    ours = density.rarity(
        torch.tensor(own).float(),
        torch.tensor(others).float() if across else None,
        replace(CONFIG, neighbours=3),
        within,
    )
    assert np.allclose(ours, 1 - (p - p.min()) / (p.max() - p.min()), atol=1e-4)


def test_equation_9():
    saliency, places, weighted = np.random.default_rng(0).random((12, 14)), cells(12, 14), np.zeros((12, 14))
    for i in places:
        high = sorted(squared(places[i], places[y]) for y in places if saliency[y] > 0.5 * saliency.max())
        weighted[i] = saliency[i] * sum(math.exp(-distance / 0.2) for distance in high[:64])
    assert np.allclose(
        density.with_context(torch.tensor(saliency).float(), replace(CONFIG, salient=0.5)),
        weighted / weighted.max(),
        atol=1e-4,
    )


def test_each_segment_takes_its_mean(photos):
    image, saliency = photos["coffee"].resize((60, 40)), np.random.default_rng(0).random((40, 60))
    segments, smooth = felzenszwalb(np.asarray(image), 40, 0.8, 20), np.zeros((40, 60))
    for number in np.unique(segments):
        smooth[segments == number] = saliency[segments == number].mean()
    assert np.allclose(density.by_segments(saliency, image, CONFIG), smooth / smooth.max())


@pytest.mark.parametrize("sampling", ["nms", "coherent"])
def test_equations_10_to_12_with_the_alternating_size_bias(photos, sampling):
    saliency = np.random.default_rng(1).random((4, 5)).repeat(20, 0).repeat(20, 1)
    sampler = proposals.Sampler(photos["astronaut"].resize((100, 80)), saliency, replace(CONFIG, box_steps=5))
    lines = product(range(0, 101, 20), range(0, 81, 16), repeat=2)
    left, expected = [(x0, y0, x1, y1) for x0, y0, x1, y1 in lines if x0 < x1 and y0 < y1], []

    def d(box, r):
        (x0, y0, x1, y1), (inside, wider) = box, np.zeros((2, 80, 100), bool)
        inside[y0:y1, x0:x1] = wider[max(y0 - 3, 0) : y1 + 3, max(x0 - 3, 0) : x1 + 3] = True
        b, u = (saliency[part].sum() / max(part.sum(), 1) ** r for part in (inside, wider & ~inside))
        return max(b - u, 0)

    for r in (0.5, 0.75, 0.5, 0.75):
        first = max(left, key=lambda box, r=r: d(box, r))
        blocked = [box for box in left if iou(np.array([first]), np.array([box])) > CONFIG.overlap]
        f = {box: sampler.histograms(np.array([box]))[0] for box in blocked}
        mean = sum(d(box, r) * f[box] for box in blocked) / sum(d(box, r) for box in blocked)
        expected.append(first if sampling == "nms" else min(blocked, key=lambda b, f=f, m=mean: squared(f[b], m)))
        left = [box for box in left if box not in blocked]
    assert sampler.boxes(4, 0, sampling).xyxy.tolist() == [list(box) for box in expected]


def test_a_histogram_counts_the_words_in_its_box(photos):
    sampler = proposals.Sampler(photos["astronaut"].resize((96, 80)), np.ones((80, 96)), CONFIG)
    left, right, whole = sampler.histograms(np.array([(0, 0, 48, 80), (48, 0, 96, 80), (0, 0, 96, 80)]))
    assert np.allclose((left + right) / 2, whole) and whole.sum() == pytest.approx(1) and squared(left, right) > 0.001


@given(st.integers(40, 900), st.integers(100, 350))
def test_windows_are_squares_that_overlap_by_half_and_cover_the_image(width, height):
    windows = sliding_windows(width, height, CONFIG)
    sides = windows[:, 2:] - windows[:, :2]
    assert (sides[:, 0] == sides[:, 1]).all()
    assert set(sides[:, 0]) == {round(min(width, height) / s) for s in CONFIG.window_scales}
    for side in set(sides[:, 0]):
        for axis, length in enumerate((width, height)):
            starts = np.unique(windows[sides[:, 0] == side, axis])
            assert starts[0] == 0 and starts[-1] + side == length and (np.diff(starts) <= (side + 1) / 2).all()


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([(0, 0, 50, 50)], True),
        ([(0, 0, 44, 44)], False),  # (i) it fills under 20% of the window
        ([(0, 0, 100, 166)], True),
        ([(0, 0, 100, 170)], False),  # (ii) under 60% of it is in the window
        ([(0, 0, 50, 50), (50, 50, 100, 100)], False),  # (iii) it is not alone
        ([(0, 0, 50, 50), (90, 90, 200, 200)], True),
    ],
)
def test_the_rules_for_a_positive_window(objects, expected):
    assert positive(np.array([(0, 0, 100, 100)]), np.array(objects))[0, 0] == expected


@given(st.integers(0, 1000))
def test_equations_1_and_2(seed):
    xyxy, saliency = sliding_windows(31, 23, CONFIG), np.zeros((23, 31))
    windows = Boxes.of(xyxy, np.random.default_rng(seed).random(len(xyxy)) ** (1 + seed % 200))
    for (x0, y0, x1, y1), y in zip(xyxy, windows.scores, strict=True):
        saliency[y0:y1, x0:x1] += y * (y > 1 - y)
    summed = WindowSum.of(windows)
    assert np.allclose(summed.render((31, 23), 31, 23), saliency / max(saliency.max(), 1e-9), atol=1e-5)
    assert saliency[int(summed.peak[1]), int(summed.peak[0])] == pytest.approx(saliency.max())
