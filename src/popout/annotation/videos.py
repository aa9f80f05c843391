"""Turning a video into images to label. Its sampled frames are saved once, in the job's work folder."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from popout.errors import InputError, OnError
from popout.io.exports.export import SourceFrame
from popout.io.progress import track
from popout.structures.saving import write_atomically

DEFAULT_EVERY = "1s"


def sampled_frames(video: Path, name: str, work: Path, every: str, on_error: OnError) -> list[tuple[Path, SourceFrame]]:
    """Return the file and the place of each sampled frame of the `video`, whose path below the user's folder is `name`.

    A damaged video gives the frames that can be read, and goes to `on_error` on every run.
    """
    folder = work / "frames" / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
    try:
        status = video.stat()
    except OSError as error:
        on_error(InputError(f"{video} can't be read: {error.strerror}"))
        return []
    version, listing = [status.st_size, status.st_mtime_ns, every], None
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads((folder / "frames.json").read_bytes())
        if stored["version"] == version and all((folder / file).exists() for file, _, _ in stored["frames"]):
            listing = stored
    if listing is None:
        listing = {"version": version, **_extract(video, folder, every)}
        write_atomically(folder / "frames.json", json.dumps(listing).encode())
    if listing["error"]:
        on_error(InputError(listing["error"]))
    return [(folder / file, SourceFrame(name, number, round(time, 3))) for file, number, time in listing["frames"]]


def _extract(video: Path, folder: Path, every: str) -> dict:
    from popout.io.video import extract_frames, sample_count

    frames = []
    try:
        for frame, file in track(extract_frames(video, folder, every), "Frames", sample_count(video, every)):
            frames.append((file.name, frame.number, frame.time))
    except InputError as error:
        return {"frames": frames, "error": str(error)}
    return {"frames": frames, "error": None}
