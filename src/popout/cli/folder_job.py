"""Running one verb over many images. A bad image is named and skipped, and the rest are done."""

from collections.abc import Callable
from pathlib import Path

from popout.cli.report import Report
from popout.errors import InputError, TooLargeError
from popout.io.folders import picture_paths
from popout.io.progress import track
from popout.io.terminal import print_error
from popout.model import Model
from popout.structures.drawing import captioned, shrunk
from popout.structures.result import Result, png_bytes, scored
from popout.structures.saving import write_atomically
from popout.structures.scene import Scene


def run(
    model: Model,
    images: list[Path],
    predict: Callable[[Scene], Result | float],
    out: Path | None,
    as_json: bool,
    crops: bool = False,
    as_csv: bool = False,
) -> int:
    """Print the result of `predict` for each image, and draw it under `out` if that is given.

    `crops` says that each image is one cropped object. Returns the exit status: 0 if every image gave a result, 1 if
    some did, and 2 if none did.
    """
    if out:
        out.mkdir(parents=True, exist_ok=True)
    pictures = picture_paths(images, out) if out else None
    report, failed = Report([str(image) for image in images], as_json, as_csv), 0
    for i, scene in enumerate(track(model.encode_many(images, crops), "Images", len(images))):
        if isinstance(scene, InputError):
            print_error(scene)
            failed += 1
            continue
        try:
            result = predict(scene)
        except TooLargeError as error:
            print_error(error)
            failed += 1
            continue
        fields = result.to_dict() if isinstance(result, Result) else scored(scene.raster, result)
        report.add({"image": str(images[i]), **fields})
        if pictures:
            drawn = (
                result.draw()
                if isinstance(result, Result)
                else captioned(shrunk(scene.raster.preview, 512), f"{result:.2f}")
            )
            write_atomically(pictures[i], png_bytes(drawn))
    return 2 if failed == len(images) else int(failed > 0)
