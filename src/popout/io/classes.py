"""The files in which a trained model keeps its classes: their names, and a concept of each."""

import json
from collections.abc import Sequence
from pathlib import Path

from popout.io.manifest import CLASSES_FILE, Manifest
from popout.structures.concept import SUFFIX, Concept
from popout.structures.saving import write_atomically


def read_class_names(folder: Path, manifest: Manifest) -> list[str]:
    """Return the names of a model's own classes. Only a trained model has any."""
    return json.loads((folder / CLASSES_FILE).read_bytes())["names"] if CLASSES_FILE in manifest.files else []


def read_class_concepts(folder: Path, names: Sequence[str]) -> dict[str, Concept]:
    """Load the concept of each of a model's classes, by name."""
    return {name: Concept.load(_concept_file(folder, number)) for number, name in enumerate(names)}


def write_classes(folder: Path, concepts: Sequence[Concept]) -> None:
    """Write the classes of a model that is not sealed yet. Each concept has its class's name."""
    for number, concept in enumerate(concepts):
        concept.save(_concept_file(folder, number))
    write_atomically(folder / CLASSES_FILE, json.dumps({"names": [c.name for c in concepts]}, indent=2).encode())


def _concept_file(folder: Path, number: int) -> Path:
    return folder / f"class_{number}{SUFFIX}"
