"""The one place where images are read: any file, bytes or array becomes upright 8-bit RGB."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from popout.errors import InputError, TooLargeError
from popout.io.folders import is_video
from popout.io.limits import MAX_PIXELS
from popout.structures.raster import BACKDROP, Raster

# The formats are listed so that a file can't choose an exotic decoder (EPS runs Ghostscript). JPEG includes MPO.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "HEIF")
# The further images of an MPO or HEIC file are previews, depth maps or other views of its primary image.
ANIMATED_FORMATS = ("PNG", "WEBP", "GIF", "AVIF")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PREVIEW_SIDE = 700  # The least shorter side of a draft, in pixels. It is twice what the encoder reads.
# What makes an image upright, for each EXIF orientation. Those from 5 to 8 swap its width and height.
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ORIENTATION_KEYS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")  # Of a PIL image's `info`.


pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is process-wide, and refuses 200-megapixel phones.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class _Draft(Raster):
    """A large JPEG, decoded at a fraction of its size until something needs every pixel."""

    def __init__(self, preview: Image.Image, name: str, size: tuple[int, int], content: bytes) -> None:
        super().__init__(preview, None, name)
        self.size, self._content = size, content

    @cached_property
    def rgb(self) -> Image.Image:
        """The image at its full size, decoded when first read."""
        return read_image(self._content, self.name).rgb


ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Raster


def read_image(source: ImageLike, name: str | None = None, draft: bool = False) -> Raster:
    """Decode `source` as a viewer would display it: upright, in 8-bit RGB, and with automatic contrast if it is deeper.

    `name` is what errors call the image, by default its path. With `draft`, a large JPEG is decoded at a reduced size,
    for callers that mostly need only the `preview`. Raises `InputError` for anything that isn't one readable image.
    """
    if isinstance(source, Raster):
        return source
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else "the image")
    with _opened(source, name, MAX_PIXELS) as image:
        jpeg = image is not source and getattr(image, "format", None) in ("JPEG", "MPO")
        if draft and jpeg and min(image.size) >= 2 * PREVIEW_SIDE:
            size, content = _upright_size(image), source if isinstance(source, bytes) else _content(image.fp)
            image.draft(None, (PREVIEW_SIDE, PREVIEW_SIDE))
            return _Draft(_flatten(_decode(image), name).rgb, name, size, content)
        return _flatten(_decode(image), name)


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """Return the upright (width, height) of an image file in pixels, from its header. Raises as `read_image` does."""
    with _opened(path, os.fspath(path), MAX_PIXELS) as image:
        return _upright_size(image)


def image_orientation(path: str | os.PathLike[str]) -> int | None:
    """Return the EXIF orientation by which `read_image` turns a file's decoded pixels, or None if there is none."""
    with _opened(path, os.fspath(path), MAX_PIXELS) as image:
        return _orientation(image)


def pixel_count(content: bytes, name: str, max_pixels: int) -> int:
    """Return the number of pixels of an encoded image, from its header. Raises `TooLargeError` past `max_pixels`."""
    with _opened(content, name, max_pixels) as image:
        return image.width * image.height


def upright(source: ImageLike) -> Image.Image:
    """Return `source` as RGB, or as RGBA if it has transparency. Saved as a PNG, the result reads as `source` does."""
    if isinstance(source, Raster):
        return source.rgb
    with _opened(source, "the image", MAX_PIXELS) as opened:
        image = _decode(opened)
        return image.convert("RGBA" if image.has_transparency_data else "RGB")


@contextmanager
def _opened(source: object, name: str, max_pixels: int) -> Iterator[Any]:
    """Yield a PIL image or a `TiffPage` that is not yet decoded. Errors inside the block become `InputError`s too."""
    if not isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray):
        raise InputError(f"an image is a path, bytes, a PIL image or an RGB array, not {type(source).__name__}")
    try:
        with ExitStack() as files:
            if isinstance(source, np.ndarray):
                image: Any = _from_array(source, name)
            elif not isinstance(source, Image.Image):
                # Given a path and not a file, Pillow scrambles an uncompressed TIFF that has an orientation.
                file = io.BytesIO(source) if isinstance(source, bytes) else files.enter_context(Path(source).open("rb"))
                image = _open_file(file, name, max_pixels)
            elif source.format == "TIFF" and _is_undecoded(source):
                image = _open_file(source.fp, name, max_pixels, source.tell())  # type: ignore[attr-defined]
            else:
                image = source
            if image.width * image.height > max_pixels:
                raise Image.DecompressionBombError
            if not image.width * image.height:
                raise InputError(f"{name} has no pixels")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise TooLargeError(
            f"{name} has more than {max_pixels / 1e6:g} megapixels; scale it down or cut it up"
        ) from None
    except UnidentifiedImageError:
        if isinstance(source, str | os.PathLike) and is_video(Path(source)):
            raise InputError(f"{name} is a video, not an image; popout.read_video gives its frames") from None
        raise InputError(f"{name} is empty or not an image") from None
    except Exception as error:  # Decoders report damage with many exception types.
        raise InputError(f"{name} can't be read: {getattr(error, 'strerror', None) or error}") from error


def _open_file(file: IO[bytes], name: str, max_pixels: int, page_index: int | None = None) -> Any:
    """Read a file's header. Refuse it if it holds several pictures, unless `page_index` picks one of a TIFF's."""
    image: Any = None
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:  # Pillow doesn't know TIFFs with floating-point colour, for example.
        file.seek(0)
        if file.read(4) not in TIFF_SIGNATURES:
            raise
    if image and image.format in ANIMATED_FORMATS and image.is_animated:
        raise InputError(f"{name} is an animation, and popout reads one image from each file; save its frames as files")
    if image and (image.format != "TIFF" or _is_plain_tiff(image)):
        return image
    from popout.io.tiff import TiffPage

    page = TiffPage(file, name, page_index)
    if image and not page.is_deep:
        image.seek(page.index)
        return image
    if page.width * page.height <= max_pixels:  # Otherwise the caller names the limit on pixels.
        page.check(max_pixels)
    return page


def _is_plain_tiff(image: Any) -> bool:
    """Return whether a TIFF holds a single image, of unsigned samples with 8 bits at most."""
    bits, kinds = (image.tag_v2.get(tag, (1,)) for tag in (ExifTags.Base.BitsPerSample, ExifTags.Base.SampleFormat))
    return not image.is_animated and max(bits) <= 8 and set(kinds) == {1}


def _is_undecoded(image: Image.Image) -> bool:
    return bool(getattr(image, "tile", None) and getattr(image, "fp", None))


def _content(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()


def _decode(opened: Any) -> Image.Image:
    """Return what `_opened` gave as a new upright image with 8 bits for each sample."""
    image = _eight_bits(opened) if isinstance(opened, Image.Image) else opened.decode()
    # Pillow's `exif_transpose` writes the tags back, which fails if any one of them has the wrong type.
    transpose = TRANSPOSES.get(_orientation(opened))
    image = image.copy() if transpose is None else image.transpose(transpose)
    image.info = {key: value for key, value in image.info.items() if key not in ORIENTATION_KEYS}
    return image


def _eight_bits(image: Any) -> Image.Image:
    """Decode a PIL image, with automatic contrast if it has more than 8 bits for each sample."""
    if _would_lose_bits(image):
        import cv2

        samples = cv2.imdecode(np.frombuffer(_content(image.fp), np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise OSError("the file is damaged or cut short")
        samples = np.atleast_3d(samples)
        pixels, alpha, no_data = samples[..., 2::-1], samples[..., 3] if samples.shape[2] == 4 else None, None
    elif image.mode.startswith(("I", "F")):
        pixels, alpha, no_data = np.asarray(image)[..., None], None, image.info.get("transparency")
    else:
        image.load()
        return image
    from popout.io.contrast import auto_contrast

    return auto_contrast(pixels, alpha, no_data)


def _would_lose_bits(image: Any) -> bool:
    """Return whether this is a deep PNG or PPM file, of whose colours Pillow would keep only the highest 8 bits."""
    if image.format not in ("PNG", "PPM") or not _is_undecoded(image) or image.tell():
        return False
    decoder, _, _, arguments = image.tile[0]
    if decoder in ("ppm", "ppm_plain"):
        return image.mode != "1" and arguments[-1] > 255
    return arguments in ("RGB;16B", "RGBA;16B", "LA;16B")


def _orientation(image: Any) -> Any:
    """Return the EXIF orientation that is still to be applied, or None if there is none or the tags are damaged."""
    if not isinstance(image, Image.Image):
        return image.orientation
    if image.format == "TIFF":  # Pillow applies this format's orientation itself, to the size and to the pixels.
        return None
    with suppress(Exception):
        # A PNG's own `getexif` decodes the pixels, in case tags follow them.
        header_only = image.format == "PNG" and _is_undecoded(image) and not _png_has_trailing_tags(image)
        return (Image.Image.getexif(image) if header_only else image.getexif()).get(ExifTags.Base.Orientation)
    return None


def _png_has_trailing_tags(image: Any) -> bool:
    image.fp.seek(image.tile[0][2] - 8)
    while (chunk := struct.unpack(">I4s", image.fp.read(8)))[1] == b"IDAT":
        image.fp.seek(chunk[0] + 4, os.SEEK_CUR)
    return chunk[1] != b"IEND"


def _upright_size(image: Any) -> tuple[int, int]:
    return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    pixels = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if pixels.size and (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:  # This is false for NaN.
            pixels = np.rint(pixels * np.float32(255)).astype(np.uint8)
        if pixels.dtype == np.uint8:
            return Image.fromarray(np.ascontiguousarray(pixels))
    raise InputError(
        f"{name} is an array of shape {array.shape} and type {array.dtype}; "
        "give (H, W) or (H, W, 1, 3 or 4), as uint8 or as floats in [0, 1] without NaN"
    )


def _flatten(image: Image.Image, name: str) -> Raster:
    """Convert an 8-bit image to RGB, and put it on the backdrop if any pixel is transparent."""
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            alpha = image.getchannel("A")
            image = Image.composite(image.convert("RGB"), Image.new("RGB", image.size, BACKDROP), alpha)
    return Raster(image if image.mode == "RGB" else image.convert("RGB"), alpha, name)
