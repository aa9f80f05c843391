"""Writing each found object as a file of its own, in a folder for each class."""

import glob
import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from popout.errors import InputError
from popout.io.folders import CROP_SUFFIX, CROPS_MARKER
from popout.structures.result import Result, png_bytes
from popout.structures.saving import write_atomically

MAX_NAME = 63  # Characters. Each takes up to 4 of the 255 bytes that a name may have.
# What some file system refuses or hides in a folder's name. It is written as in a URL, so distinct names stay distinct.
UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*%]|\A[. ]|[. ]\Z|\A(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z)).', re.I)


def folder_name(name: str) -> str:
    """Return the name of a class's folder. A name that is empty or too long for that ends in a checksum."""
    safe = UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", name)
    return safe if 0 < len(safe) <= MAX_NAME else f"{safe[: MAX_NAME - 9]}~{zlib.crc32(ascii(name).encode()):08x}"


class CropWriter:
    """Writes files such as `folder/dog/sub/a.jpg_1.crop.png`, which holds the best box of the image `sub/a.jpg`.

    `classes` name the boxes' labels. `inputs` are the files and folders that the job reads, as the user gave them.
    """

    def __init__(self, folder: Path, classes: Sequence[str], inputs: Iterable[Path]) -> None:
        self._folders = [folder / folder_name(name) for name in classes]
        self._best: dict[str, tuple[float, Path]] = {}  # The score and the file of each tracked object's crop so far.
        self._video: Path | None = None  # The one whose objects those are.
        real, searched = folder.resolve(), [given.resolve() for given in inputs if given.is_dir()]
        if any(given == real or given.is_relative_to(one.resolve()) for given in searched for one in self._folders):
            raise InputError(f"the crops in {folder} would mix with the images that are searched; give another folder")
        folder.mkdir(parents=True, exist_ok=True)
        if any(map(real.is_relative_to, searched)):
            (folder / CROPS_MARKER).touch()

    def add(self, name: Path, result: Result) -> None:
        """Write a result's objects, under the relative `name` of its image or video.

        A tracked object gets one file, which ends up with its best view. Otherwise each box gets one.
        """
        if result.tracks is not None and result.frame is not None:
            if name != self._video:
                self._start_video(name)
            for index, track in enumerate(result.tracks.tolist()):
                self._keep_best(f"{name}_track{track}{CROP_SUFFIX}", result, index)
            return
        stem = name if result.frame is None else f"{name}_{result.frame:06d}"
        for index in count():  # An earlier run may have found more boxes, or other classes, and its crops must go.
            files = [folder / f"{stem}_{index + 1}{CROP_SUFFIX}" for folder in self._folders]
            earlier = {file for file in files if file.exists()}
            for file in earlier:
                file.unlink(missing_ok=True)
            if index < len(result.boxes):
                write_atomically(files[result.boxes.labels[index]], png_bytes(result.crop(index)))
            elif not earlier:
                return

    def _start_video(self, name: Path) -> None:
        """Forget the last video's objects, and remove the crops of an earlier run's tracks in this one."""
        self._video, self._best = name, {}
        for folder in self._folders:
            for file in list((folder / name).parent.glob(f"{glob.escape(name.name)}_track[0-9]*{CROP_SUFFIX}")):
                file.unlink()

    def _keep_best(self, name: str, result: Result, index: int) -> None:
        score, file = float(result.boxes.scores[index]), self._folders[result.boxes.labels[index]] / name
        best, earlier = self._best.get(name, (-1, file))
        if earlier != file:  # Later frames have changed the object's class.
            file.parent.mkdir(parents=True, exist_ok=True)
            earlier.replace(file)
        if score > best:
            write_atomically(file, png_bytes(result.crop(index)))
        self._best[name] = max(score, best), file
