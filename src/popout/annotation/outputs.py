"""The data set that a job leaves for the user: labels and images in each format, and the concepts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from popout.annotation.review import PAGE
from popout.io.exports import coco
from popout.io.exports.export import file_stems
from popout.io.exports.voc import write_voc
from popout.io.exports.yolo import write_yolo
from popout.structures.concept import SUFFIX, Concept

CONCEPTS = "concepts"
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


def save_concepts(concepts: Mapping[str, Concept], folder: Path) -> None:
    """Save each concept in `folder`, in a file named after its class."""
    for stem, concept in zip(file_stems(concepts), concepts.values(), strict=True):
        concept.save(folder / f"{stem}{SUFFIX}")
