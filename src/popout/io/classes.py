"""The files in which a trained model keeps its classes: their names, a concept of each, and how they are found."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from popout.config import ClosedSetConfig
from popout.io.manifest import CLASSES_FILE, CLOSED_SET_FILE, Manifest
from popout.structures.concept import SUFFIX, Concept
from popout.structures.saving import write_atomically


def read_class_names(folder: Path, manifest: Manifest) -> list[str]:
    """Return the names of a model's own classes. Only a trained model has any."""
    return json.loads((folder / CLASSES_FILE).read_bytes())["names"] if CLASSES_FILE in manifest.files else []


def read_classes(folder: Path) -> tuple[list[Concept], ClosedSetConfig]:
    """Load a trained model's concept of each class, which has that class's name, and how it finds them."""
    stored = json.loads((folder / CLASSES_FILE).read_bytes())
    concepts = [Concept.load(_concept_file(folder, number)) for number in range(len(stored["names"]))]
    return concepts, ClosedSetConfig(**stored["config"])


def write_classes(folder: Path, concepts: Sequence[Concept], config: ClosedSetConfig) -> None:
    """Write what `read_classes` returns into the folder of a model that is not sealed yet."""
    for number, concept in enumerate(concepts):
        concept.save(_concept_file(folder, number))
    stored = {"names": [concept.name for concept in concepts], "config": asdict(config)}
    write_atomically(folder / CLASSES_FILE, json.dumps(stored, indent=2).encode() + b"\n")


def class_files(manifest: Manifest) -> set[str]:
    """Return the names of those of a model's files that concern its own classes."""
    return {name for name in manifest.files if name in (CLASSES_FILE, CLOSED_SET_FILE) or name.endswith(SUFFIX)}


def _concept_file(folder: Path, number: int) -> Path:
    return folder / f"class_{number}{SUFFIX}"
