import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from popout.errors import InputError, TooLargeError
from popout.io.images import read_image

Y, X = np.mgrid[:48, :64]
RGB = np.dstack([X * 4, Y * 5, 255 - X * 2 - Y * 2]).astype(np.uint8)
GREY = RGB[..., 2]


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def pixels(source):
    return np.asarray(read_image(source).rgb).astype(int)


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(1, RGB), (2, RGB[:, ::-1]), (3, RGB[::-1, ::-1]), (6, np.rot90(RGB)), (8, np.rot90(RGB, -1))],
)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_rotated_files_come_upright(orientation, stored, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.fromarray(stored.copy()), format, exif=exif)
    for source in (content, Image.open(io.BytesIO(content))):
        assert np.abs(pixels(source) - RGB).mean() < 3


@pytest.mark.parametrize("factor", [257, 256, 16, 4095 / 255, 4, 1])
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_deep_grey_equals_its_eight_bit_version(factor, format):
    deep = Image.fromarray(np.rint(GREY * float(factor)).astype(np.uint16))
    assert (pixels(saved(deep, format)) == GREY[..., None]).all()


@pytest.mark.parametrize(
    ("mode", "format"), [("P", "PNG"), ("P", "GIF"), ("CMYK", "JPEG"), ("RGB", "WEBP"), ("RGB", "BMP"), ("RGBA", "PNG")]
)
def test_modes_and_formats_whatever_the_suffix(mode, format, tmp_path):
    image = Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE)
    (tmp_path / "a.JPG").write_bytes(saved(image, format))
    assert np.abs(pixels(tmp_path / "a.JPG") - RGB).mean() < 4


def test_a_drones_jpeg_gives_its_first_picture():
    content = saved(Image.fromarray(RGB), "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    assert Image.open(io.BytesIO(content)).format == "MPO"
    assert np.abs(pixels(content) - RGB).mean() < 3


def test_heic(request):
    assert np.abs(pixels(request.path.with_name("gradient.heic")) - RGB).mean() < 3


def test_hidden_pixels_have_no_effect():
    alpha = np.where(X < 30, 255, 0).astype(np.uint8)
    other = np.where(alpha[..., None], RGB, 7).astype(np.uint8)
    assert (pixels(np.dstack([RGB, alpha])) == pixels(saved(Image.fromarray(np.dstack([other, alpha])), "PNG"))).all()
    assert read_image(np.dstack([RGB, alpha])).opaque_part((0, 0, 64, 48)) == (0, 0, 30, 48)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (GREY, GREY[..., None]),
        (GREY[..., None], GREY[..., None]),
        (np.dstack([RGB, np.full_like(GREY, 255)]), RGB),
        (RGB / 255, RGB),
        ((RGB / 255).astype(np.float16), RGB),
        (RGB[::-1, :, ::-1], RGB[::-1, :, ::-1]),
    ],
)
def test_arrays(array, expected):
    assert (pixels(array) == expected).all()


@pytest.mark.parametrize(
    "array", [RGB.transpose(2, 0, 1), RGB.astype(float), RGB.astype(int), RGB[None], RGB[:0], np.full((4, 4), np.nan)]
)
def test_other_arrays_are_refused_with_shape_and_type(array):
    with pytest.raises(InputError) as raised:
        read_image(array)
    assert str(array.shape) in str(raised.value) and str(array.dtype) in str(raised.value)


@pytest.mark.parametrize("side", [16_000, 100_000])
@pytest.mark.filterwarnings("error")
def test_too_many_pixels_are_refused_from_the_header(side):
    content = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(TooLargeError, match="250 megapixels"):
        read_image(bytes(content))


@pytest.mark.parametrize("content", [b"", b"text", saved(Image.fromarray(RGB), "JPEG")[:-200], None])
def test_bad_files_are_named(content, tmp_path):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.jpg"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["PNG", "JPEG", "TIFF", "WEBP"]), st.integers(0, 150), st.binary(min_size=1, max_size=4))
def test_damage_gives_an_image_or_an_input_error(format, place, junk):
    content = saved(Image.fromarray(RGB), format)
    try:
        assert read_image(content[:place] + junk + content[place + len(junk) :]).rgb.mode == "RGB"
    except InputError as error:
        assert "the image" in str(error)
