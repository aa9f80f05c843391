"""The files that `find`, `detect` or `discover` reads and the results that it writes, checked before a model loads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from popout.cli.report import Format
from popout.errors import InputError
from popout.io.folders import is_video, list_media
from popout.io.sampling import parse_every


@dataclass(frozen=True)
class Job:
    """What a command's options say about the files to read and the results to write."""

    inputs: Sequence[Path]  # As the user gave them.
    files: Sequence[Path]  # The images and videos among them.
    format: Format
    out: Path | None
    crops: Path | None
    every: str
    tracked: bool

    @classmethod
    def of(
        cls, inputs: list[Path], format: Format, out: Path | None, crops: Path | None, every: str | None, tracked: bool
    ) -> Job:
        """Check the options, and list the files."""
        parse_every(step := "1" if every is None else every)
        files = list_media(inputs, all_videos=tracked or every is not None)
        if tracked and not any(map(is_video, files)):
            raise InputError("--track follows objects through a video, and none is given")
        return cls(inputs, files, format, out, crops, step, tracked)
