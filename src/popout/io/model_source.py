"""Finding the folder of the model that a user names."""

import json
import os
import shutil
from dataclasses import asdict
from functools import cache
from pathlib import Path

from popout.config import ModelConfig
from popout.io.manifest import BUNDLED, MANIFEST_FILE, PAPER, Manifest
from popout.io.registry import fetch, temporary_model_folder

ACCURATE_CHANGES = Path(__file__).with_name("accurate.json")  # Where `accurate` differs from the `fast` configuration.


def model_folder(source: str | os.PathLike[str] | None) -> Path:
    """Return the folder of a model that comes with popout, of a path, or of a version in the MLflow registry.

    None is "fast". A model in a folder called "fast", "accurate" or "paper" goes before the one of that name.
    """
    if isinstance(source, str) and source.startswith("models:/"):
        return fetch(source)
    if source in ("fast", "accurate", "paper") and not Path(str(source), MANIFEST_FILE).exists():
        return portable_folder(str(source))
    return BUNDLED if source is None else Path(source).expanduser()


def portable_name(folder: Path) -> str:
    """Return a name for the model in `folder` that a later run, or another machine, can give to `portable_folder`."""
    if _accurate.cache_info().currsize and folder == _accurate():
        return "accurate"
    return {BUNDLED: "fast", PAPER: "paper"}.get(folder, str(folder.resolve()))


def portable_folder(name: str) -> Path:
    """As `model_folder`, but "fast", "accurate" and "paper" are popout's own, whatever the working folder holds."""
    return _accurate() if name == "accurate" else {"fast": BUNDLED, "paper": PAPER}.get(name) or model_folder(name)


@cache
def _accurate() -> Path:
    """Assemble `accurate` from the weights of `fast`, in a folder that lasts until the program ends."""
    folder, manifest = temporary_model_folder(), Manifest.read(BUNDLED)
    stored = asdict(manifest.config(BUNDLED))
    for section, changes in json.loads(ACCURATE_CHANGES.read_bytes()).items():
        stored[section] |= changes
    for name in manifest.files:
        shutil.copyfile(BUNDLED / name, folder / name)
    Manifest.seal(folder, manifest.method, manifest.encoder, ModelConfig.from_dict(stored))
    return folder
