"""Writing results as a video that ordinary players and browsers open."""

import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from popout.errors import InputError
from popout.structures.frame import Frame
from popout.structures.result import Result
from popout.structures.saving import atomic_path

TICKS = 90_000  # Timestamps count this many to the second, which all the usual frame rates divide.


def write_video(path: str | os.PathLike[str], results: Iterable[Result]) -> None:
    """Draw the boxes of one video's results on their frames, and write them as H.264 in an MP4 file, without sound.

    Each frame is shown at its own time, so the video plays at its true speed however it was sampled. The file appears
    only when it is complete, and not at all if there are no results.
    """
    results = iter(results)
    if (first := next(results, None)) is None:
        return
    if isinstance(first.raster, Frame) and first.raster.video.resolve() == Path(path).resolve():
        raise InputError(f"{path} is the video that is being read; write to another file")
    with (
        atomic_path(Path(path)) as partial,
        av.open(str(partial.absolute()), "w", "mp4", container_options={"movflags": "faststart"}) as container,
    ):
        stream, start = None, _tick(first)
        for result, duration in _with_durations(chain([first], results)):
            picture = av.VideoFrame.from_image(result.draw_boxes())
            if stream is None:
                stream = _add_stream(container, picture.width, picture.height, duration)
            size = stream.codec_context.width, stream.codec_context.height
            picture = picture.reformat(*size, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
            picture.pts, picture.time_base = _tick(result) - start, Fraction(1, TICKS)
            container.mux(stream.encode(picture))
        assert stream is not None
        for packet in stream.encode():
            packet.duration = duration  # Only the last one's counts. The others last until the next timestamp.
            container.mux(packet)


def _add_stream(container: Any, width: int, height: int, duration: int) -> Any:
    """Add the kind of H.264 stream that every player takes: 8 bits, even sides, and the colours of HD television."""
    # Without B-frames, packets keep their frames' order, and the file's length is right at uneven intervals too.
    stream = container.add_stream("libx264", Fraction(TICKS, duration), {"preset": "veryfast", "crf": "20", "bf": "0"})
    encoder = stream.codec_context
    encoder.width, encoder.height = width + width % 2, height + height % 2
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, TICKS)
    encoder.colorspace, encoder.color_range = Colorspace.ITU709, ColorRange.MPEG
    encoder.color_primaries, encoder.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
    return stream


def _with_durations(results: Iterable[Result]) -> Iterator[tuple[Result, int]]:
    """Yield each result with the ticks until the next. The last keeps the pace, and a lone one gets a second."""
    duration = TICKS
    for result, following in pairwise(chain(results, [None])):
        assert result is not None
        if following is not None and (duration := _tick(following) - _tick(result)) <= 0:
            raise InputError(f"{following.raster.name} is out of order; give one video's results, in order")
        yield result, duration


def _tick(result: Result) -> int:
    if result.time is None:
        raise InputError(f"{result.raster.name} is not a video's frame; those come from popout.read_video")
    return round(result.time * TICKS)
