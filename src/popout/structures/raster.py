"""A decoded image."""

from PIL import Image

BACKDROP = (128, 128, 128)  # what shows through transparent pixels: neither white nor black objects vanish on it
Window = tuple[float, float, float, float]


class Raster:
    """A decoded image. `alpha` is set only when some pixel is transparent; `rgb` is then already on the backdrop."""

    def __init__(self, rgb: Image.Image, alpha: Image.Image | None, name: str) -> None:
        self.preview, self.alpha, self.name, self.size = rgb, alpha, name, rgb.size

    @property
    def rgb(self) -> Image.Image:
        return self.preview

    def showing(self, window: Window) -> tuple[Image.Image, Window]:
        """An image and a window on it, with detail enough to encode that window."""
        return (self.preview, (0, 0, *self.preview.size)) if window == (0, 0, *self.size) else (self.rgb, window)

    def opaque_part(self, window: tuple[int, int, int, int]) -> tuple[int, int, int, int] | None:
        """The box around what shows in `window`, if anything does."""
        if self.alpha is None:
            return window
        box = self.alpha.crop(window).point(lambda value: 255 * (value > 16)).getbbox()
        return box and (window[0] + box[0], window[1] + box[1], window[0] + box[2], window[1] + box[3])
