"""What a job leaves for the user: labels in each format, the concepts, and the review page."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from popout.annotation.corrections import Correction
from popout.annotation.review import PAGE, write_page
from popout.io.exports.coco import write_coco
from popout.io.exports.export import Export, LabelledImage, file_stems
from popout.io.exports.voc import write_voc
from popout.io.exports.yolo import write_yolo
from popout.structures.concept import SUFFIX, Concept

CONCEPTS = "concepts"
WRITERS = {"coco": write_coco, "voc": write_voc, "yolo": write_yolo}
OUTPUTS = {
    "coco": ["annotations.json"],
    "voc": ["Annotations", "ImageSets", "JPEGImages"],
    "yolo": ["data.yaml", "images", "labels"],
}


def output_names(formats: Sequence[str]) -> list[str]:
    return [PAGE, CONCEPTS, *(name for format in formats for name in OUTPUTS[format])]


def write_outputs(
    export: Export,
    everything: Callable[[], Iterator[LabelledImage]],
    threshold: float,
    formats: Sequence[str],
    concepts: Mapping[str, Concept],
    applied: Sequence[Correction],
) -> None:
    """`everything` gives the images with their labels at any score."""
    for format in formats:
        WRITERS[format](export)
    (export.folder / CONCEPTS).mkdir()
    for stem, concept in zip(file_stems(concepts), concepts.values(), strict=True):
        concept.save(export.folder / CONCEPTS / f"{stem}{SUFFIX}")
    write_page(export.folder, export.home, everything(), export.names, threshold, applied)
