"""A decoded frame of a video."""

from pathlib import Path

from PIL import Image

from popout.structures.raster import Raster


class Frame(Raster):
    """One upright frame of the file `video`. Every verb takes it as an image.

    `number` counts all the video's frames from 0, and `time` is in seconds since the first of them.
    """

    def __init__(self, rgb: Image.Image, video: Path, number: int, time: float) -> None:
        super().__init__(rgb, None, f"{video}, frame {number}")
        self.video, self.number, self.time = video, number, time

    def __repr__(self) -> str:
        return f"Frame({self.name!r}, at {self.time:.3f} s)"
