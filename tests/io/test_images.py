import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from popout.errors import InputError, TooLargeError
from popout.io.images import image_size, pixel_count, read_image, upright

Y, X = np.mgrid[:48, :64]
RGB = np.dstack([X * 4, Y * 5, 255 - X * 2 - Y * 2]).astype(np.uint8)
GREY = RGB[..., 2]


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def pixels(source):
    return np.asarray(read_image(source).rgb).astype(int)


STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.transpose(1, 0, 2),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(RGB, -1),
}


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def assert_upright(file, expected):
    """By path, as bytes, as a PIL image, as the client sends that, and when the result is read again."""
    sent = saved(upright(Image.open(file)), "PNG")
    for source in (file, file.read_bytes(), Image.open(file), sent, read_image(file).rgb):
        assert np.abs(pixels(source) - expected).mean() < 3
    assert image_size(file) == (64, 48)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_rotated_files_come_upright(orientation, format, tmp_path):
    Image.fromarray(STORED[orientation].copy()).save(tmp_path / "a", format, exif=exif(orientation))
    assert_upright(tmp_path / "a", RGB)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
def test_rotated_grey_tiffs_come_upright(orientation, factor, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STORED[orientation][..., 2] * factor, extratags=[(274, "H", 1, orientation)])
    assert_upright(tmp_path / "a.tif", GREY[..., None])


def test_a_png_may_have_its_orientation_after_its_pixels(tmp_path):
    content, tags = saved(Image.fromarray(STORED[6].copy()), "PNG"), b"eXIf" + exif(6).tobytes()[6:]
    chunk = struct.pack(">I", len(tags) - 4) + tags + struct.pack(">I", zlib.crc32(tags))
    (tmp_path / "a.png").write_bytes(content[:-12] + chunk + content[-12:])
    assert_upright(tmp_path / "a.png", RGB)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_the_size_is_read_without_decoding(format, tmp_path, monkeypatch):
    Image.fromarray(RGB).save(tmp_path / "a", format)
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", pytest.fail)
    assert image_size(tmp_path / "a") == (64, 48)


@pytest.mark.parametrize("scale", [1, 30])
def test_a_mistyped_exif_tag_does_no_harm_even_to_a_draft(scale):
    orientation, resolution_as_text = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 3, b"72")
    tags = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    stored = Image.fromarray(STORED[6].copy()).resize((48 * scale, 64 * scale))
    raster = read_image(saved(stored, "JPEG", exif=tags), draft=True)
    assert raster.size == raster.rgb.size == (64 * scale, 48 * scale) and raster.preview.width < 1000
    assert np.abs(pixels(raster.preview.resize((64, 48))) - RGB).mean() < 3


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_tiff_with_several_pages_is_refused_with_their_number(dtype, tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", np.stack([RGB] * 5).astype(dtype), photometric="rgb")
    for read in (read_image, image_size, lambda file: pixel_count(file.read_bytes(), "a.tif", 10**6)):
        with pytest.raises(InputError, match=r"a\.tif has 5 pages.*save each page"):
            read(file)


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(4)])
def test_a_pil_image_gives_the_page_that_it_is_on(factor, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([RGB, 255 - RGB]) * factor, photometric="rgb")
    first, second = (pixels(page) for page in ImageSequence.Iterator(Image.open(tmp_path / "a.tif")))
    assert (first == RGB).all() and (second == 255 - RGB).all()


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_thumbnails_masks_and_pyramid_levels_are_not_pages(factor, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(RGB[::8, ::8], subfiletype=1)
        tiff.write(RGB * factor)
        tiff.write(np.ones_like(GREY, bool), subfiletype=4, photometric="mask")
        tiff.write(RGB[::2, ::2] * factor, subfiletype=1)
    assert (pixels(tmp_path / "a.tif") == RGB).all() and image_size(tmp_path / "a.tif") == (64, 48)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation_is_refused(format):
    with pytest.raises(InputError, match="is an animation"):
        read_image(saved(Image.fromarray(RGB), format, save_all=True, append_images=[Image.fromarray(255 - RGB)]))


def test_ordinary_images_need_no_further_imports(tmp_path):
    for name in ("a.jpg", "a.png", "a.tif"):
        Image.fromarray(RGB).save(tmp_path / name)
    script = """
import sys
from popout.io.images import read_image
[read_image(name) for name in ("a.jpg", "a.png", "a.tif")]
assert not {"tifffile", "imagecodecs", "cv2", "popout.io.contrast"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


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
