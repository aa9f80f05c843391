"""A decoded image."""

from PIL import Image

BACKDROP = (128, 128, 128)  # What shows through transparent pixels. Neither white nor black objects vanish on it.
Window = tuple[float, float, float, float]  # A part of an image, as xyxy in pixels.


class Raster:
    """A decoded image. `alpha` is set only when some pixel is transparent; `rgb` is then already on the backdrop."""

    def __init__(self, rgb: Image.Image, alpha: Image.Image | None, name: str) -> None:
        self.preview, self.alpha, self.name, self.size = rgb, alpha, name, rgb.size

    @property
    def rgb(self) -> Image.Image:
        """The pixels at full size. `preview` is the same, or a smaller draft of a large JPEG."""
        return self.preview

    def showing(self, window: Window) -> tuple[Image.Image, Window]:
        """Return the preview or the full image, whichever has enough detail for `window`, and that window on it."""
        return (self.preview, (0, 0, *self.preview.size)) if window == (0, 0, *self.size) else (self.rgb, window)

    def opaque_part(self, window: tuple[int, int, int, int]) -> tuple[int, int, int, int] | None:
        """Return the xyxy around the pixels of `window` that are not transparent, or None if all are."""
        if self.alpha is None:
            return window
        box = self.alpha.crop(window).point(lambda value: 255 * (value > 16)).getbbox()
        return box and (window[0] + box[0], window[1] + box[1], window[0] + box[2], window[1] + box[3])
