"""The images that the editor shows. Nothing is read until it is needed, so a large folder opens at once."""

import io
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from popout.annotation.image_files import ImageFile, file_key
from popout.annotation.out_folder import OutFolder
from popout.annotation.thumbnails import make_thumbnail
from popout.errors import InputError
from popout.io.exports.images import plain_format
from popout.io.images import image_size, read_image
from popout.structures.drawing import shrunk
from popout.structures.raster import Raster
from popout.structures.saving import write_atomically

KEYS_FILE = "keys.json"  # In the work folder. It saves hashing every image at every start.
MAX_SHOWN_SIDE = 12_000  # Pixels. Browsers fail on much larger pictures, so those are scaled down.


class Library:
    """The folder's images, by their position in the listing."""

    def __init__(self, images: list[ImageFile], out: OutFolder, draft: bool) -> None:
        """`images` have no keys yet. `draft` says whether the model reads large JPEGs at a reduced size."""
        self.images, self.draft, self._out = images, draft, out
        self._sizes: dict[str, tuple[int, int]] = {}
        self._hashed: dict[str, list] = {}  # A file's size, time of change and key, by its name.
        with suppress(OSError, ValueError, TypeError, AttributeError):
            stored = json.loads((out.work / KEYS_FILE).read_bytes())
            self._hashed = {name: [size, time, str(key)] for name, (size, time, key) in stored.items()}

    def identify(self, index: int) -> ImageFile:
        """Return an image with the key that its file has now."""
        image = self.images[index]
        try:
            status = image.path.stat()
            version = [status.st_size, max(status.st_mtime_ns, status.st_ctime_ns)]
            if self._hashed.get(image.name, [])[:2] != version:
                self._hashed[image.name] = [*version, file_key(image.path)]
        except OSError as error:
            raise InputError(f"{image.path} can't be read: {error.strerror}") from None
        self.images[index] = image = replace(image, key=self._hashed[image.name][2])
        return image

    def save_keys(self) -> None:
        """Store the keys that are known so far."""
        write_atomically(self._out.work / KEYS_FILE, json.dumps(dict(self._hashed)).encode())

    def size(self, image: ImageFile) -> tuple[int, int]:
        """Return an image's upright width and height."""
        if image.key not in self._sizes:
            self._sizes[image.key] = image_size(image.path)
        return self._sizes[image.key]

    def known_size(self, key: str) -> tuple[int, int] | None:
        """Return the size of the image with this key, if it has been read."""
        return self._sizes.get(key)

    def read(self, image: ImageFile) -> Raster:
        """Decode an image, and make its thumbnail if it has none."""
        raster, thumbnail = read_image(image.path, draft=self.draft), self._out.thumbnails.path(image.key)
        if not thumbnail.exists():
            write_atomically(thumbnail, make_thumbnail(raster.preview))
        return raster

    def thumbnail(self, image: ImageFile) -> Path:
        """Return the file of an image's thumbnail."""
        if not (path := self._out.thumbnails.path(image.key)).exists():
            self.read(image)
        return path

    def picture(self, image: ImageFile) -> tuple[bytes, str]:
        """Return the pixels that the model sees in a form that browsers show, and its media type."""
        if max(self.size(image)) <= MAX_SHOWN_SIDE and (format := plain_format(image.path)):
            return image.path.read_bytes(), f"image/{format.lower()}"
        pixels = shrunk(read_image(image.path).rgb, MAX_SHOWN_SIDE)
        pixels.info = {}
        pixels.save(content := io.BytesIO(), "JPEG", quality=92)
        return content.getvalue(), "image/jpeg"
