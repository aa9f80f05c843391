"""The one place where images are read: any file, bytes or array becomes upright 8-bit RGB."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from popout.errors import InputError, TooLargeError
from popout.io.limits import MAX_PIXELS
from popout.structures.raster import BACKDROP, Raster

# Named, so that a file can't choose one of Pillow's exotic decoders (EPS runs Ghostscript). JPEG includes MPO.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "HEIF")
PREVIEW_SIDE = 700  # the least shorter side of a draft: twice what the encoder reads


pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is process-wide, and refuses 200-megapixel phones
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class _Draft(Raster):
    """A large JPEG, decoded at a fraction of its size until something needs every pixel."""

    def __init__(self, preview: Image.Image, name: str, size: tuple[int, int], content: bytes) -> None:
        super().__init__(preview, None, name)
        self.size, self._content = size, content

    @cached_property
    def rgb(self) -> Image.Image:
        return read_image(self._content, self.name).rgb


ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Raster


def read_image(source: ImageLike, name: str | None = None, draft: bool = False) -> Raster:
    """Decode `source`, as a viewer would display it. `name` is what errors call it, by default its path.

    `draft` is for callers that mostly need only the `preview`.
    """
    if isinstance(source, Raster):
        return source
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else "the image")
    with _opened(source, name, MAX_PIXELS) as image:
        jpeg = image is not source and image.format in ("JPEG", "MPO")
        if draft and jpeg and min(image.size) >= 2 * PREVIEW_SIDE:
            return _draft(image, name, source if isinstance(source, bytes) else Path(image.filename).read_bytes())
        return _flatten(ImageOps.exif_transpose(image), name)


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """Return the upright (width, height) of an image file in pixels, from its header. Raises as `read_image` does."""
    with _opened(path, os.fspath(path), MAX_PIXELS) as image:
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


def pixel_count(content: bytes, name: str, max_pixels: int) -> int:
    """From the header alone."""
    with _opened(content, name, max_pixels) as image:
        return image.width * image.height


def upright(source: ImageLike) -> Image.Image:
    """As RGB, or as RGBA if some pixel is transparent: saved as a PNG, it reads as `source` does."""
    raster = read_image(source)
    if raster.alpha is None or isinstance(source, Raster):
        return raster.rgb
    with _opened(source, raster.name, MAX_PIXELS) as image:
        return ImageOps.exif_transpose(image).convert("RGBA")


@contextmanager
def _opened(source: object, name: str, max_pixels: int) -> Iterator[Any]:
    """Not yet decoded. Faults that show later, while it is in use, are named too."""
    if not isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray):
        raise InputError(f"an image is a path, bytes, a PIL image or an RGB array, not {type(source).__name__}")
    try:
        with ExitStack() as opened:
            if isinstance(source, np.ndarray):
                image = _from_array(source, name)
            elif isinstance(source, Image.Image):
                image = source
            else:
                file = io.BytesIO(source) if isinstance(source, bytes) else Path(source)
                image = opened.enter_context(Image.open(file, formats=FORMATS))
            if image.width * image.height > max_pixels:
                raise Image.DecompressionBombError
            if not image.width * image.height:
                raise InputError(f"{name} has no pixels")
            yield image
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLargeError(
            f"{name} has more than {max_pixels / 1e6:g} megapixels; scale it down or cut it up"
        ) from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is empty or not an image") from None
    except Exception as error:  # decoders report damage with many exception types
        raise InputError(f"{name} can't be read: {getattr(error, 'strerror', None) or error}") from error


def _draft(image: Image.Image, name: str, content: bytes) -> Raster:
    width, height = image.size
    turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    image.draft(None, (PREVIEW_SIDE, PREVIEW_SIDE))
    preview = _flatten(ImageOps.exif_transpose(image), name).rgb
    return _Draft(preview, name, (height, width) if turned else (width, height), content)


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    pixels = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if pixels.size and (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:  # false for NaN
            pixels = np.rint(pixels * np.float32(255)).astype(np.uint8)
        if pixels.dtype == np.uint8:
            return Image.fromarray(np.ascontiguousarray(pixels))
    raise InputError(
        f"{name} is an array of shape {array.shape} and type {array.dtype}; "
        "give (H, W) or (H, W, 1, 3 or 4), as uint8 or as floats in [0, 1] without NaN"
    )


def _flatten(image: Image.Image, name: str) -> Raster:
    if image.mode == "F":
        image = _from_array(np.asarray(image), name)
    elif image.mode.startswith("I"):
        image = _to_eight_bits(np.asarray(image), name)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            alpha = image.getchannel("A")
            image = Image.composite(image.convert("RGB"), Image.new("RGB", image.size, BACKDROP), alpha)
    return Raster(image if image.mode == "RGB" else image.convert("RGB"), alpha, name)


def _to_eight_bits(grey: np.ndarray, name: str) -> Image.Image:
    """Cameras store 10, 12 or 14 bits in 16 without saying so: take the least depth that holds the brightest pixel."""
    bits = int(grey.max()).bit_length()
    if grey.min() < 0 or bits > 16:
        raise InputError(f"{name} has grey values outside 0 to 65535; save it with 8 or 16 bits")
    return Image.fromarray((grey >> max(0, bits + bits % 2 - 8)).astype(np.uint8))
