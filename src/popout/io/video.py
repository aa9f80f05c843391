"""The one place where videos are read: a file becomes upright RGB frames, one at a time."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.stream import Disposition
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image

from popout.errors import InputError, TooLargeError
from popout.io.folders import is_video
from popout.io.limits import MAX_PIXELS
from popout.io.sampling import parse_every
from popout.structures.frame import Frame
from popout.structures.saving import atomic_path

__all__ = ["extract_frames", "is_video", "read_frame", "read_video", "sample_count"]

# The containers are listed so that a playlist with a video's suffix can't make FFmpeg open other files or addresses.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,ogg,mxf,h264,hevc,m4v"
USUAL_RATE = 25  # Frames a second, for a file that states none.
TIME_SLACK = 0.0006  # Seconds by which a time may be off. Matroska and popout's own output round to milliseconds.
HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# What makes a frame upright, by the signs of a, b, c and d in its display matrix.
TRANSPOSES = {
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


def read_video(path: str | os.PathLike[str], every: int | str = 1) -> Iterator[Frame]:
    """Yield a video's frames as a player shows them. `every` is a number of frames, or of seconds as in "0.5s".

    A file that is damaged or cut short first yields the frames that can be read, and then raises `InputError`.
    """
    step, in_seconds = parse_every(every)
    with _opened(Path(path)) as video:
        due = 0
        for number, time, picture in video.pictures():
            interval = math.floor((time + TIME_SLACK if in_seconds else number) / step)
            if interval >= due:
                due = interval + 1
                yield video.frame(picture, number, time)


def read_frame(path: str | os.PathLike[str], number: int, time: float | None = None) -> Frame:
    """Read one frame again. Given its `time` too, this seeks, and needn't decode the video from its start."""
    if time:
        with _opened(Path(path)) as video:
            if (picture := video.seek(time)) is not None:
                return video.frame(picture, number, time)
    with _opened(Path(path)) as video:  # Some files can't be sought in exactly, such as those with no index.
        for found, found_time, picture in video.pictures():
            if found == number:
                return video.frame(picture, number, found_time)
    raise InputError(f"{path} has no frame {number}")


def extract_frames(path: Path, folder: Path, every: int | str = 1) -> Iterator[tuple[Frame, Path]]:
    """Save what `read_video` yields as files like `folder/clip.mp4_000030.jpg`, and yield each frame with its file."""
    for frame in read_video(path, every):
        file = folder / f"{path.name}_{frame.number:06d}.jpg"
        with atomic_path(file) as partial:
            frame.rgb.save(partial, "JPEG", quality=95)
        yield frame, file


def sample_count(path: Path, every: int | str = 1) -> int | None:
    """Estimate from a video's header how many frames `read_video` will yield. It is None if the header doesn't say."""
    step, in_seconds = parse_every(every)
    with _opened(path) as video:
        seconds = (video.container.duration or 0) / av.time_base
        return math.ceil((seconds if in_seconds else video.stream.frames or seconds * video.rate) / step) or None


@contextmanager
def _opened(path: Path) -> Iterator[_Video]:
    """Open a video. FFmpeg's errors, also those inside the block, become `InputError`s."""
    try:
        # Given a name and not a file, FFmpeg would take what comes before a colon for a protocol.
        with path.open("rb") as file, av.open(file, "r", options={"format_whitelist": CONTAINERS}) as container:
            yield _Video(path, container)
    except av.FFmpegError as error:
        raise InputError(f"{path} is damaged, cut short or not a video") from error
    except OSError as error:
        reason = "is empty" if path.is_file() and not path.stat().st_size else f"can't be read: {error.strerror}"
        raise InputError(f"{path} {reason}") from error


class _Video:
    """An open file's main video stream."""

    def __init__(self, path: Path, container: Any) -> None:
        self.path, self.container, self.stream = path, container, container.streams.best("video")
        if self.stream is None or Disposition.attached_pic in self.stream.disposition:
            raise InputError(f"{path} has no video in it, or is cut short")
        if self.stream.codec_context is None:
            raise InputError(f"{path} uses a codec that popout can't decode; convert it to H.264")
        if self.stream.codec_context.width * self.stream.codec_context.height > MAX_PIXELS:
            raise TooLargeError(f"{path} has more than {MAX_PIXELS / 1e6:g} megapixels in a frame; scale it down")
        self.stream.codec_context.thread_type = "AUTO"
        self.rate = float(self.stream.guessed_rate or USUAL_RATE)
        self._transpose: Image.Transpose | None = None
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._end = 0.0  # The time in seconds that the packets so far reach, in any stream.
        self._lost_data = False  # Whether any packet so far was incomplete.

    def pictures(self) -> Iterator[tuple[int, float, Any]]:
        """Yield the number, time and undisplayed picture of each frame, and then raise if the file had a fault."""
        number, time, longest_gap = -1, 0.0, 1 / self.rate
        stamp: float | None = None
        damaged_at, started = None, False
        for picture in self._decoded():
            number += 1
            if picture is not None:
                previous, stamp = stamp, self._stamp(picture)
                if started:  # Raw streams have no timestamps, and those of joined recordings start again.
                    stated = stamp - previous if stamp is not None and previous is not None else 0
                    gap = stated if stated > 0 else 1 / self.rate
                    time, longest_gap = time + gap, max(longest_gap, gap)
                else:
                    self._transpose, started = _transpose(picture), True
                yield number, round(time, 6), picture
            if damaged_at is None and (picture is None or picture.is_corrupt or self._lost_data):
                damaged_at = time
        if not started:
            raise InputError(f"{self.path} is damaged or cut short: none of its frames can be read")
        if self._is_cut_short(number + 1, longest_gap):
            raise InputError(f"{self.path} is cut short: it ends after {time:.1f} s, at frame {number}")
        if damaged_at is not None:
            raise InputError(f"{self.path} is damaged or cut short near {damaged_at:.1f} s; the rest of it was read")

    def seek(self, time: float) -> Any:
        """Return the picture that is shown `time` seconds after the first, or None if seeking doesn't lead to it."""
        start = self._stamp(next(self.pictures())[2])
        if start is None:
            return None
        try:
            self.container.seek(round((start + time) / self.stream.time_base), stream=self.stream)
        except av.FFmpegError:
            return None
        for picture in self._decoded():
            if picture is None or (stamp := self._stamp(picture)) is None or stamp - start > time + TIME_SLACK:
                break
            if stamp - start >= time - TIME_SLACK:
                return None if picture.is_corrupt else picture
        return None

    def frame(self, picture: Any, number: int, time: float) -> Frame:
        """Convert a picture to what a player shows: upright, with square pixels, and in the usual range of light."""
        colours = {}
        if picture.color_trc in HDR_TRANSFERS:
            colours = {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}
        width = round(picture.width * float(self.stream.sample_aspect_ratio or 1))
        if not 0 < width * picture.height <= MAX_PIXELS:
            raise InputError(f"{self.path} is damaged: it states a frame of {width} x {picture.height} pixels")
        rgb = self._reformatter.reformat(picture, width, picture.height, "rgb24", **colours)
        image = Image.fromarray(rgb.to_ndarray())
        return Frame(image if self._transpose is None else image.transpose(self._transpose), self.path, number, time)

    def _decoded(self) -> Iterator[Any]:
        """Yield the stream's pictures in the order of display, and None in place of each that can't be decoded."""
        try:
            for packet in self.container.demux():
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    self._end = max(self._end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index == self.stream.index and packet.size:
                    self._lost_data |= packet.is_corrupt
                    yield from self._decode(packet)
        except av.FFmpegError:
            yield None
        yield from self._decode(None)

    def _decode(self, packet: Any) -> list[Any]:
        try:
            return self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            return [None]

    def _stamp(self, picture: Any) -> float | None:
        """Return a picture's timestamp in seconds. AVI stores only the order of decoding, so its `pts` is a guess."""
        stamp = picture.dts if self.container.format.name == "avi" else picture.pts
        return None if stamp is None else float(stamp * self.stream.time_base)

    def _is_cut_short(self, frames: int, longest_gap: float) -> bool:
        """Return whether the file, now read to its end, holds less than its index or its header says."""
        index = self.stream.index_entries
        if len(index) and index[len(index) - 1].pos + index[len(index) - 1].size > self.container.size:
            return True
        if self.container.format.name == "avi":  # FFmpeg shortens an AVI's duration to fit the size of the file.
            stated = float(self.stream.frames * self.stream.time_base)
        elif self.container.duration_estimation_method == "stream":
            stated = (self.container.duration or 0) / av.time_base
        else:
            return False
        return frames != self.stream.frames and self._end + 2 * longest_gap < stated


def _transpose(picture: Any) -> Image.Transpose | None:
    """Return what turns a picture upright. Phones store it as the sensor saw it, with a matrix for the player."""
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    corner = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].astype(float)
    return TRANSPOSES.get(tuple(np.rint(corner / max(1, abs(corner).max())).astype(int).tolist()))
