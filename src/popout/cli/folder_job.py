"""Running one verb over many images and videos. A bad file is named and skipped, and the rest are done."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from popout.cli.job import Job
from popout.cli.report import UNNAMED, Format, Report
from popout.errors import InputError
from popout.io.crops import CropWriter
from popout.io.folders import is_video, picture_paths, relative_names
from popout.io.images import ImageLike
from popout.io.progress import track
from popout.io.terminal import print_error
from popout.model import Model
from popout.structures.drawing import captioned, shrunk
from popout.structures.frame import Frame
from popout.structures.result import Result, png_bytes, scored
from popout.structures.saving import write_atomically
from popout.structures.scene import Scene

Predict = Callable[[Iterable[ImageLike]], Iterator[Result | InputError]]  # Gives one outcome for each image, in order.


def run(job: Job, predict: Predict, classes: Sequence[str] = (UNNAMED,)) -> int:
    """Print and write the result of each image and sampled frame. `classes` name the labels of the boxes.

    Returns the exit status: 0 if every file was read whole, 1 if only some results came, and 2 if none did.
    """
    outputs = _Outputs(job, classes)
    image_results = predict(file for file in job.files if not is_video(file))
    for file in track(job.files, "Files" if any(map(is_video, job.files)) else "Images"):
        before = outputs.results
        if is_video(file):
            _run_on_video(file, job, predict, outputs)
        elif isinstance(result := next(image_results), InputError):
            outputs.fail(result)
        else:
            result = replace(result, tracks=np.arange(len(result.boxes)) + 1) if job.tracked else result
            outputs.add(file, result)
            if job.out:
                write_atomically(outputs.pictures[file], png_bytes(result.draw()))
        if outputs.results > before:
            outputs.report.end_file(file)
    return _status(outputs.results, outputs.failures)


def run_identify(
    model: Model, images: list[Path], identify: Callable[[Scene], float], out: Path | None, format: Format
) -> int:
    """Print the score that `identify` gives each cropped object, and draw it under `out`. Returns as `run` does."""
    pictures, report, failures = _pictures(images, out), Report(images, format), 0
    for image, scene in zip(images, track(model.encode_many(images, crops=True), "Images", len(images)), strict=True):
        if isinstance(scene, InputError):
            print_error(scene)
            failures += 1
            continue
        score = identify(scene)
        report.add({"image": str(image), **scored(scene.raster, score)})
        if out:
            write_atomically(pictures[image], png_bytes(captioned(shrunk(scene.raster.preview, 512), f"{score:.2f}")))
    return _status(len(images) - failures, failures)


class _Outputs:
    """Where a job's results and errors go, and how many of each there were."""

    def __init__(self, job: Job, classes: Sequence[str]) -> None:
        self._crops = CropWriter(job.crops, classes, job.inputs) if job.crops else None
        self._names = dict(zip(job.files, relative_names(job.files), strict=True)) if job.crops else {}
        self.pictures, self.report = _pictures(job.files, job.out), Report(job.files, job.format, classes, job.tracked)
        self.results = self.failures = 0

    def add(self, file: Path, result: Result) -> Result:
        """Print a result, write its crops, and hand it on."""
        self.report.add({"image": str(file), **result.to_dict()})
        if self._crops:
            self._crops.add(self._names[file], result)
        self.results += 1
        return result

    def fail(self, error: InputError) -> None:
        """Name a file that gave no result, or only some."""
        print_error(error)
        self.failures += 1


def _run_on_video(video: Path, job: Job, predict: Predict, outputs: _Outputs) -> None:
    """Stream a video's frames through the model, the tracker and the writers, holding only a few at a time."""
    from popout.inference.object_tracks import track_objects
    from popout.io.video import read_video, sample_count
    from popout.io.video_writer import write_video

    errors: list[InputError] = []

    def readable_frames() -> Iterator[Frame]:
        try:
            yield from track(read_video(video, job.every), "Frames", sample_count(video, job.every))
        except InputError as error:  # The frames before it are still on their way, and must be finished.
            errors.append(error)

    def frame_results() -> Iterator[Result]:
        for result in predict(readable_frames()):
            if isinstance(result, InputError):  # The frames are all of one size, so the rest would be refused too.
                errors.append(result)
                return
            yield result

    results = track_objects(frame_results()) if job.tracked else frame_results()
    reported = (outputs.add(video, result) for result in results)
    if job.out:
        write_video(outputs.pictures[video], reported)
    else:
        deque(reported, maxlen=0)
    for error in errors:
        outputs.fail(error)


def _pictures(files: Sequence[Path], out: Path | None) -> dict[Path, Path]:
    """Make the folder `out`, if one is given, and return where each file's drawing goes."""
    if not out:
        return {}
    out.mkdir(parents=True, exist_ok=True)
    return dict(zip(files, picture_paths(files, out), strict=True))


def _status(results: int, failures: int) -> int:
    return int(failures > 0) if results else 2
