"""The thumbnails that the review page shows.

A thumbnail depends on an image's pixels alone. Its hash, the image's "appearance", therefore identifies the image
after an edit to its metadata.
"""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from popout.structures.drawing import shrunk

SIDE, QUALITY = 480, 70  # With other values, older corrections wouldn't find an edited image until it is run again.


def make_thumbnail(image: Image.Image) -> bytes:
    """Return a small JPEG of an RGB image, with no metadata."""
    small = shrunk(image, SIDE)
    small.info = {}
    small.save(content := io.BytesIO(), "JPEG", quality=QUALITY)
    return content.getvalue()


def appearance_of(thumbnail: bytes) -> str:
    """Return the hash of a thumbnail."""
    return hashlib.sha256(thumbnail).hexdigest()[:32]


@dataclass(frozen=True)
class Thumbnails:
    """A folder with a thumbnail of each image that was ever labelled, named by the image's key."""

    folder: Path

    def path(self, key: str) -> Path:
        """Return the file of an image's thumbnail."""
        return self.folder / f"{key}.jpg"

    def appearance(self, key: str) -> str | None:
        """Return the hash of an image's stored thumbnail, or None if it has none."""
        try:
            return appearance_of(self.path(key).read_bytes())
        except OSError:
            return None
