"""The TIFF files that Pillow would misread: those with several images, or with more than 8 bits for each sample."""

import logging
import math
import operator
from itertools import islice
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from popout.errors import InputError, TooLargeError
from popout.io.contrast import auto_contrast, full_scale
from popout.io.limits import MAX_BYTES_PER_PIXEL

MAX_PAGES = 10_000  # Counting stops here, so that a refusal is quick.
# Files may not choose among all of imagecodecs' decoders: the others take their output's size from the data itself.
COMPRESSIONS = ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # It would print a line for each unusual tag.


class TiffPage:
    """One image of a TIFF file, of which only the header has been read.

    `index` picks the image. By default it is the file's only page, and a file with several is refused. Thumbnails,
    masks and pyramid levels don't count as pages.
    """

    def __init__(self, file: IO[bytes], name: str, index: int | None = None) -> None:
        file.seek(0)
        # Without these flags, tifffile reads every header of some microscopes' files at once.
        images: Any = tifffile.TiffFile(file, name="image", is_lsm=False, is_ndpi=False, is_scanimage=False).pages
        if index is None:
            pages = [page for page in islice(images, MAX_PAGES) if not (page.is_reduced or page.is_mask)]
            if (count := sum(page.imagedepth for page in pages)) > 1:
                raise InputError(
                    f"{name} has {count}{' or more' * (len(pages) == MAX_PAGES)} pages, and popout reads one image "
                    "from each file; save each page as a file of its own, for example with `tiffsplit`"
                )
            index = pages[0].index if pages else 0
        self.index, self._page, self._name = index, images[index], name
        self.size = self.width, self.height = self._page.imagewidth, self._page.imagelength
        self.orientation = self._page.tags.valueof(ExifTags.Base.Orientation)

    @property
    def is_deep(self) -> bool:
        """Whether this is a grey or RGB image whose samples are signed, or have more than 8 bits."""
        return self._is_grey_or_rgb and self._page.dtype not in (np.uint8, bool)

    @property
    def _is_grey_or_rgb(self) -> bool:
        return self._page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)

    def check(self, max_pixels: int) -> None:
        """Refuse a page that `decode` can't read, or whose samples take more memory than `max_pixels` allows."""
        page, compression = self._page, getattr(self._page.compression, "name", "an unknown method")
        if not self._is_grey_or_rgb or page.dtype is None or page.dtype.kind not in "uif":
            raise InputError(f"{self._name} is a TIFF with an unusual kind of pixel; save it as grey or RGB")
        if compression not in COMPRESSIONS:
            raise InputError(f"{self._name} is a deep TIFF compressed with {compression}; save it with LZW or Deflate")
        limit = max_pixels * MAX_BYTES_PER_PIXEL
        if max(page.nbytes, math.prod(page.chunks) * math.prod(page.chunked) * page.dtype.itemsize) > limit:
            raise TooLargeError(
                f"{self._name} has more than {limit // 10**6} MB of pixel data; scale it down or save it with 16 bits"
            )

    def decode(self) -> Image.Image:
        """Return the page with 8 bits for each sample, in its stored orientation.

        Of three or more bands, the first three are shown as red, green and blue. Of two, the first is shown.
        """
        page = self._page
        # tifffile would fill the missing part with zeros.
        if max(map(operator.add, page.dataoffsets, page.databytecounts, strict=True)) > page.parent.filehandle.size:
            raise OSError("the file is cut short")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, samples), and one of the two is 1.
        samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        extras = dict(enumerate(page.extrasamples, samples.shape[2] - len(page.extrasamples)))
        band = next((band for band, kind in extras.items() if kind != EXTRASAMPLE.UNSPECIFIED), None)
        colours = samples[..., :band]
        pixels, alpha = colours[..., : 3 if colours.shape[2] >= 3 else 1], None if band is None else samples[..., band]
        if alpha is not None and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:  # The colours were multiplied by alpha.
            opaque = full_scale(alpha.max(), alpha.dtype)
            for row, weights in zip(pixels, alpha[..., None], strict=True):
                row[:] = (row / np.where(weights > 0, weights / opaque, 1)).clip(max=opaque if opaque > 1 else np.inf)
        no_data = page.tags.valueof("GDAL_NODATA")
        return auto_contrast(
            pixels, alpha, float(no_data) if no_data else None, invert=page.photometric == PHOTOMETRIC.MINISWHITE
        )
