"""Images with more than 8 bits for each sample: how they are decoded, and their automatic contrast."""

import io
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from skimage import data

from popout.errors import InputError, TooLargeError
from popout.io.contrast import auto_contrast
from popout.io.images import pixel_count, read_image, upright
from popout.structures.result import png_bytes

RGB = data.astronaut()[:256:2, 128:384:2].clip(1, 254).astype(np.uint16)
GREY = RGB[..., 1]
THERMAL = 29500 + GREY * 6
NOISE = np.random.default_rng(0).normal(size=(256, 320))


def tiff(samples, **options):
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def png(samples):
    return imagecodecs.png_encode(np.ascontiguousarray(samples))


def ppm(samples, largest=65535):
    height, width = samples.shape[:2]
    return f"P{3 + samples.ndim} {width} {height} {largest}\n".encode() + samples.astype(">u2").tobytes()


def shown(source):
    return np.asarray(read_image(source).rgb).astype(int)


def assert_shows(source, expected, where=...):
    """The image is a brighter or darker copy of `expected` that uses most of the grey levels."""
    got = shown(source)[where]
    expected = np.broadcast_to(np.atleast_3d(expected), RGB.shape)[where]
    assert np.corrcoef(got.ravel(), expected.ravel())[0, 1] > 0.99 and np.ptp(np.percentile(got, [2, 98])) > 150


@pytest.mark.parametrize("encode", [tiff, png, ppm])
@pytest.mark.parametrize("factor", [257, 16, 4])
def test_colour_that_fills_its_bits_equals_its_eight_bit_version(encode, factor):
    content = encode(RGB * factor)
    for source in (content, Image.open(io.BytesIO(content)), png_bytes(upright(Image.open(io.BytesIO(content))))):
        assert (shown(source) == RGB).all()


@pytest.mark.parametrize("encode", [tiff, png, ppm, lambda samples: ppm(samples, 32767), Image.fromarray])
def test_a_narrow_range_is_stretched(encode):
    assert_shows(encode(THERMAL), GREY)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        *[("i1", 1, -128), ("i2", 8, -1000), (">i2", 1, -5000), ("i4", 1, 2e9), ("u4", 1e6, 3e9)],
        *[("f2", 0.01, 0), ("f4", 0.05, 18), ("f4", 1e-9, 0), ("f4", 1e-4, 0.5), ("f8", 1e9, -1e12)],
    ],
)
@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "colour"])
def test_every_type_of_sample(dtype, scale, offset, picture):
    assert_shows(tiff((picture.astype(float) * scale + offset).astype(dtype)), picture)


@pytest.mark.parametrize("compression", ["lzw", "deflate", "zstd"])
@pytest.mark.parametrize("tile", [None, (48, 48)])
@pytest.mark.parametrize("samples", [RGB * 4, (RGB / 255).astype("f4")], ids=["integers", "floats"])
def test_compressed_tiled_and_planar_tiffs(compression, tile, samples):
    options = {"compression": compression, "predictor": True, "tile": tile}
    assert (shown(tiff(samples, **options)) == RGB).all()
    assert (shown(tiff(np.moveaxis(samples, 2, 0), planarconfig="separate", **options)) == RGB).all()


def test_min_is_white():
    assert_shows(tiff(THERMAL, photometric="miniswhite"), 255 - GREY)


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(16)])
def test_the_first_three_of_many_bands_are_shown(factor):
    bands = np.dstack([RGB, GREY, GREY]).astype(np.uint8) * factor
    assert (shown(tiff(bands, photometric="minisblack", planarconfig="contig")) == RGB).all()


@pytest.mark.parametrize(("hot", "dead"), [(65535, 0), (60000, 17)])
def test_hot_and_dead_pixels_and_columns_leave_the_contrast_alone(hot, dead):
    samples = THERMAL.copy()
    samples[::13, ::17], samples[20:22, 40:42], samples[:, 70] = hot, hot, dead
    assert_shows(tiff(samples), GREY, samples == THERMAL)


@pytest.mark.parametrize(
    ("dtype", "padding"), [("u2", 0), ("u2", 65535), ("f4", -9999), ("f4", -3.4e38), ("f4", np.inf)]
)
def test_padding_leaves_the_contrast_alone(dtype, padding):
    samples = THERMAL.astype(dtype)
    samples[:, :30] = padding
    assert_shows(tiff(samples), GREY, np.s_[:, 30:])


@pytest.mark.parametrize(("dtype", "value"), [("f4", np.nan), ("f4", -32767.5), ("u2", 7)])
def test_pixels_without_data_are_transparent(dtype, value):
    samples = THERMAL.astype(dtype)
    samples[:, :30] = value
    content = tiff(samples, extratags=[("GDAL_NODATA", "s", 0, str(value))])
    assert_shows(content, GREY, np.s_[:, 30:])
    assert read_image(content).opaque_part((0, 0, 128, 128)) == (30, 0, 128, 128)


@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_hidden_pixels_have_no_effect(picture, format):
    def encoded(hidden):
        samples = np.dstack([29500 + picture * 6, np.full_like(GREY, 65535)])
        samples[:, :30, :-1], samples[:, :30, -1] = hidden, 0
        photometric = "rgb" if picture is RGB else "minisblack"
        return png(samples) if format == "PNG" else tiff(samples, photometric=photometric, extrasamples=["unassalpha"])

    assert_shows(encoded(5), picture, np.s_[:, 30:])
    assert (shown(encoded(5)) == shown(encoded(60000))).all() and (shown(encoded(5))[:, :30] == 128).all()


def test_premultiplied_alpha_equals_straight_alpha():
    alpha = np.full_like(GREY, 65535)
    alpha[:, :30] = 32768
    premultiplied = np.dstack([RGB * (alpha[..., None] / 255), alpha]).astype("u2")
    expected = shown(np.dstack([RGB, alpha >> 8]).astype("u1"))
    assert np.abs(shown(tiff(premultiplied, extrasamples=["assocalpha"])) - expected).max() <= 1


@pytest.mark.parametrize(("noise", "gradient"), [(0, 0), (5, 0), (5, 200)])
def test_a_few_small_warm_objects_keep_their_detail(noise, gradient):
    samples = 29500 + noise * NOISE + np.linspace(0, gradient, 320)
    samples[50:56, 50:54], samples[56:62, 50:54], samples[200, 200] = 31500, 30700, 65000
    image = shown(tiff(samples.astype("u2")))[..., 0]
    head, body, background = image[52, 52], image[58, 52], image[100:190]
    assert head == 255 and head - body > 30 and body > background.max() and background[:, 100].std() < 6


def test_a_faint_object_stands_out_from_noise():
    samples = 29500 + 5 * NOISE
    samples[50:62, 50:62] += 25
    image = shown(tiff(samples.astype("u2")))
    assert image[50:62, 50:62].mean() - image.mean() > 100


@pytest.mark.parametrize(
    "samples",
    [
        *[(29500 + 5 * NOISE).astype("u2"), (8000 + 0.3 * NOISE).round().astype("u2"), (20 + NOISE / 20).astype("f4")],
        *[np.full((9, 9), -3, "i2"), np.zeros((9, 9), "f4"), np.linspace(8000, 8002, 900).reshape(30, 30).astype("u2")],
    ],
)
def test_a_flat_image_stays_flat(samples):
    assert shown(tiff(samples)).std() < 5


@pytest.mark.filterwarnings("error")
@given(arrays(st.sampled_from(["u2", "i2", "i4", "u8", "f2", "f4", "f8"]), array_shapes(min_dims=2, max_dims=2)))
def test_any_values_keep_their_order(samples):
    image = np.asarray(auto_contrast(samples[..., None]).getchannel(0)).astype(int)
    known = ~np.isnan(samples)
    assert (np.diff(image[known][np.argsort(samples[known])]) >= 0).all()


def test_working_memory_is_small_beside_the_image():
    samples = np.tile(THERMAL, (32, 32))[..., None]
    tracemalloc.start()
    auto_contrast(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * samples.size + 40e6


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [(RGB.astype("f4"), {}, "megapixels"), (RGB[:90].astype("f8"), {}, "MB"), (GREY[:9], {"tile": (512, 512)}, "MB")],
)
def test_limits_hold_from_the_header(samples, options, message):
    with pytest.raises(TooLargeError, match=message):
        pixel_count(tiff(samples, **options), "image", 16_000)


@pytest.mark.parametrize("encode", [tiff, png, ppm, lambda samples: tiff(samples, compression="lzw")])
def test_a_file_that_is_cut_short_is_refused(encode):
    with pytest.raises(InputError, match="the image can't be read"):
        read_image(encode(RGB * 4)[:-3000])


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 260), st.binary(min_size=1, max_size=4))
def test_damage_gives_an_image_or_an_input_error(place, junk):
    content = tiff(RGB[:16, :16].astype("f4"), compression="lzw")
    try:
        assert read_image(content[:place] + junk + content[place + len(junk) :]).rgb.mode == "RGB"
    except InputError as error:
        assert "the image" in str(error)
