"""Giving an export image files that every trainer reads as popout did.

Trainers differ on EXIF orientation, transparency, CMYK and more than 8 bits. Ultralytics also skips some suffixes in
silence, and saves a JPEG again if it doesn't end in the end-of-image marker. Such images are converted.
"""

import os
from pathlib import Path

from PIL import ExifTags, Image

from popout.io.images import read_image

# The suffixes that trainers read, for the formats whose files can be copied as they are. The first is the usual one.
SUFFIXES = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",), "BMP": (".bmp",), "WEBP": (".webp",)}
LOSSY_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".mpo", ".webp", ".heic", ".heif", ".avif"}
JPEG_END = b"\xff\xd9"
PNG_DEPTH_OFFSET = 24  # Of the byte that holds the bits per channel. Pillow calls 16-bit colour "RGB" too.
QUALITY = 95


def plain_format(path: Path) -> str | None:
    """Return the file's format if it holds one upright, opaque, 8-bit RGB or grey image. Otherwise return None."""
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=tuple(SUFFIXES))
            upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        except Exception:  # It has another format or damaged metadata, and decoders report those in many ways.
            return None
        if not upright or image.mode not in ("RGB", "L") or image.has_transparency_data:
            return None
        if image.format in ("JPEG", "MPO"):
            file.seek(-len(JPEG_END), os.SEEK_END)
            return "JPEG" if file.read() == JPEG_END else None
        file.seek(PNG_DEPTH_OFFSET)
        deep = image.format == "PNG" and file.read(1) != b"\x08"
        return None if deep or getattr(image, "is_animated", False) else image.format


def trainer_suffix(path: Path, plain: str | None) -> str:
    """Return the suffix under which trainers should get the image at `path`, whose `plain_format` is `plain`."""
    return SUFFIXES[plain][0] if plain else ".jpg" if path.suffix.lower() in LOSSY_SUFFIXES else ".png"


def format_for(path: Path) -> str:
    """Return the format to write at `path`: the one that its suffix names, if trainers read that, else JPEG or PNG."""
    suffix = path.suffix.lower()
    named = [format for format, suffixes in (SUFFIXES | {"TIFF": (".tif", ".tiff")}).items() if suffix in suffixes]
    return named[0] if named else "JPEG" if suffix in LOSSY_SUFFIXES else "PNG"


def convert(source: Path, target: Path) -> None:
    """Save the upright 8-bit RGB pixels that popout labelled, with no metadata."""
    pixels, format = read_image(source).rgb.copy(), format_for(target)
    pixels.info = {}
    pixels.save(target, format, **{"quality": QUALITY} if format in ("JPEG", "WEBP") else {})
