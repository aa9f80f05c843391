"""Writing small videos for tests."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from popout import Boxes, Result
from popout.structures.frame import Frame
from popout.structures.masks import Masks


def numbered(count, size=(64, 48)):
    """Frames with a red top left corner and a noisy bottom, whose grey top right is 8 times their number."""
    frames = np.random.default_rng(0).integers(0, 256, (count, size[1], size[0], 3), np.uint8)
    frames[:, :32] = 8 * np.arange(count)[:, None, None, None]
    frames[:, :16, :16] = (255, 0, 0)
    return frames


def write_video(path, frames, rate=10, times=None, codec="libx264", prepare=None, options=None, pixels="yuv420p"):
    """Write RGB arrays or PIL images. `times` are in seconds, and `prepare` may change the stream or the container."""
    frames = [np.asarray(frame) for frame in frames]
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate, {"g": "8"} | ({"crf": "12"} if codec.startswith("lib") else {}))
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.time_base = pixels, Fraction(1, 1000 if times else rate)
        if prepare:
            prepare(stream)
        for number, array in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(array)
            frame.pts = round(1000 * times[number]) if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def frame_result(number, xyxy, labels=None, names=(), rate=10, image=None):
    """A result with these boxes on a frame that is grey unless `image` is given. Each mask fills its box."""
    frame = Frame(image or Image.new("RGB", (321, 181), "grey"), Path("a.mp4"), number, number / rate)
    boxes = Boxes.of(xyxy, np.full(len(xyxy), 0.9), labels)
    masks = Masks.of(np.ones((len(boxes), 1, 1)), boxes.xyxy, boxes.xyxy, frame.size)
    return Result(0.9, (0, 0), boxes, frame, None, list(names), masks.within)
