"""Finding the folder of the model that a user names."""

import os
from pathlib import Path

from popout.io.manifest import BUNDLED, MANIFEST_FILE, PAPER
from popout.io.registry import fetch


def model_folder(source: str | os.PathLike[str] | None) -> Path:
    """Return the folder of the bundled model (None), of "paper", of a path, or of a version in the MLflow registry."""
    if isinstance(source, str) and source.startswith("models:/"):
        return fetch(source)
    if source == "paper" and not Path("paper", MANIFEST_FILE).exists():
        return PAPER
    return BUNDLED if source is None else Path(source).expanduser()
