"""The data set that a job leaves for the user: labels and images in each format, and the concepts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from popout.annotation.naming import Naming
from popout.annotation.review import PAGE
from popout.errors import InputError
from popout.io.exports import coco
from popout.io.exports.export import file_stems
from popout.io.exports.voc import write_voc
from popout.io.exports.yolo import write_yolo
from popout.io.folders import THUMBNAILS, is_video
from popout.io.limits import MAX_EXEMPLARS
from popout.structures.concept import SUFFIX, Concept

CONCEPTS = "concepts"
TRIAL = "sample"  # The subfolder for a sample's outputs, where they would otherwise replace more labels.
WRITERS = {"coco": coco.write_coco, "voc": write_voc, "yolo": write_yolo}
OUTPUTS = {  # The top-level files and folders of each format. The images come last.
    "coco": ["annotations.json", coco.IMAGES],
    "voc": ["Annotations", "ImageSets", "JPEGImages"],
    "yolo": ["data.yaml", "labels", "images"],
}
IMAGE_FOLDERS = {names[-1] for names in OUTPUTS.values()}


def output_names(formats: Sequence[str]) -> list[str]:
    """Return the top-level files and folders that a job with these `formats` writes."""
    return [PAGE, CONCEPTS, *(name for format in formats for name in OUTPUTS[format])]


def checked_source(source: Path, out: Path) -> Path:
    """Return the absolute path of the folder or video to label, which must not be among the job's own outputs."""
    if not source.is_dir() and not (source.is_file() and is_video(source)):
        raise InputError(f"{source} is not a folder or a video")
    root, out = source.resolve(), out.resolve()
    outputs = (out / name for name in (TRIAL, THUMBNAILS, *output_names(list(OUTPUTS))))
    if root == out or any(root.is_relative_to(output) for output in outputs):
        raise InputError(f"{out} holds the images to label, which popout didn't write; give another --out")
    return root


def named_concepts(concepts: Mapping[str, Concept], naming: Naming) -> dict[str, Concept]:
    """Turn concepts by label into concepts by name. Merged classes pool their exemplars."""
    named: dict[str, Concept] = {}
    for label, concept in concepts.items():
        if name := naming.name_of(label):
            like = (*named[name].like, *concept.like) if name in named else concept.like
            named[name] = Concept(like[:MAX_EXEMPLARS], concept.unlike, name)
    return dict(sorted(named.items()))


def save_concepts(concepts: Mapping[str, Concept], folder: Path) -> None:
    """Save each concept in `folder`, in a file named after its class."""
    for stem, concept in zip(file_stems(concepts), concepts.values(), strict=True):
        concept.save(folder / f"{stem}{SUFFIX}")
