import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from skimage import data

from popout.backbones.int8 import is_exact
from popout.backbones.precision import Precision
from popout.backbones.preprocessing import resize
from popout.backbones.vit import VisionTransformer
from popout.backbones.weights import locate
from popout.config import DINO, DINOV2, EncoderConfig
from popout.store.cached_encoder import CachedEncoder
from popout.structures.features import grid_shape, max_cells

CPU, CONFIG = torch.device("cpu"), EncoderConfig()


# The start of the class token and of the last patch, as timm's own models give them.
@pytest.mark.parametrize(
    ("checkpoint", "token", "patch"),
    [
        (DINOV2, [1.2353, -2.1009, 0.3689, 1.2099], [-1.5427, 0.5395, 0.7320, 0.5398]),
        (DINO, [0.1635, 2.2099, -1.2448, -0.9352], [2.5191, -1.1547, 0.0938, -2.1875]),
    ],
)
def test_the_network_equals_timms_in_each_precision(checkpoint, token, patch):
    weights, pixels = load_file(locate(checkpoint)), torch.tensor(data.chelsea()[None, :224, :336])
    tokens, patches, _, attention, *_ = VisionTransformer(weights, CONFIG, CPU, Precision(torch.float32))(pixels)
    assert np.allclose(tokens[0, :4], token, atol=1e-3) and np.allclose(patches[0, -1, :4], patch, atol=1e-3)
    assert attention.sum() == pytest.approx(1, abs=1e-4)
    for int8, floats in [(False, torch.bfloat16), *[(True, torch.float32), (True, torch.bfloat16)] * is_exact()]:
        reduced = VisionTransformer(weights, CONFIG, CPU, Precision(floats, int8))(pixels)[1]
        assert torch.cosine_similarity(reduced.float(), patches, dim=-1).mean() > (0.997 if int8 else 0.999)


@pytest.mark.skipif(not is_exact(), reason="needs AVX2")
def test_int8_stays_close_on_plain_images():
    weights, colours = load_file(locate(DINOV2)), torch.tensor([[0, 0, 0], [255, 255, 255], [255, 0, 0]]).byte()
    pixels = colours[:, None, None].repeat(1, 294, 392, 1)
    exact, int8 = (
        VisionTransformer(weights, CONFIG, CPU, Precision(torch.float32, i))(pixels).patches for i in (False, True)
    )
    assert torch.cosine_similarity(exact, int8, dim=-1).mean() > 0.993


@pytest.mark.parametrize("window", [None, (30, 20, 400, 290), (100, 100, 103, 101), (0, 0, 451, 1)])
@pytest.mark.parametrize("patches", [9, 588])
def test_a_view_is_resized_as_pillow_would(window, patches):
    x0, y0, x1, y1 = window = window or (0, 0, 451, 300)
    rows, columns = grid_shape(x1 - x0, y1 - y0, patches, CONFIG.max_aspect)
    view = resize(image := Image.fromarray(data.chelsea()), window, 14 * rows, 14 * columns)
    expected = image.crop(window).resize(view.shape[1::-1], Image.Resampling.BICUBIC)
    assert np.abs(view - np.asarray(expected, float)).mean() < (0.1 if patches == 588 else 3)


@given(st.integers(1, 10_000), st.integers(1, 10_000))
def test_every_crops_grid_fits_the_padding(width, height):
    rows, columns = grid_shape(width, height, CONFIG.crop_patches, CONFIG.max_aspect)
    assert 70 < rows * columns <= max_cells(CONFIG.crop_patches)
    assert (rows <= columns) == (width >= height or rows == columns)


def test_the_cache_encodes_only_new_pixels(tmp_path):
    encoder, (a, b) = (
        CachedEncoder(DINOV2, CONFIG, CPU, tmp_path),
        np.random.default_rng(0).integers(0, 255, (2, 28, 28, 3), np.uint8),
    )
    first, network, passes = encoder([a])[0], encoder._network, []
    encoder._network = lambda pixels: passes.append(len(pixels)) or network(pixels)
    again, other = encoder([a, b])
    assert passes == [1] and torch.equal(first.patches, again.patches) and not torch.equal(first.patches, other.patches)
