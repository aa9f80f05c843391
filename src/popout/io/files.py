"""Identifying files and folders by the hash of their content."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def file_sha256(path: Path) -> str:
    """Return the SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_sha256(root: Path, files: Iterable[Path]) -> str:
    """Return one SHA-256 for some `files` below `root`, from their relative paths and their content.

    A symbolic link counts by where it points, and is not followed.
    """
    digest = hashlib.sha256()
    for file in sorted(files):
        content = file.readlink() if file.is_symlink() else file_sha256(file)
        digest.update(os.fsencode(f"{file.relative_to(root).as_posix()}\0{content}\0"))
    return digest.hexdigest()


def code_sha256(*packages: str) -> str:
    """Return the SHA-256 of the source of these packages of popout, such as "backbones", or by default of all."""
    files = (file for package in packages or [""] for file in (PACKAGE / package).rglob("*.py"))
    return files_sha256(PACKAGE, files)
