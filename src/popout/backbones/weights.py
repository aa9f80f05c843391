"""Pretrained checkpoints: which ones, where they come from, and that they are the ones meant."""

import os
from pathlib import Path

from popout.config import WEIGHTS_FILE, PretrainedWeights
from popout.errors import ModelError
from popout.io.files import file_sha256

FOLDER_VARIABLE = "POPOUT_WEIGHTS"


def locate(checkpoint: PretrainedWeights) -> Path:
    """The verified weights: from the folder that POPOUT_WEIGHTS names, else from the hub's cache, else downloaded."""
    folder = os.environ.get(FOLDER_VARIABLE)
    path = _in_folder(checkpoint, Path(folder).expanduser()) if folder else _from_hub(checkpoint)
    if file_sha256(path) != checkpoint.sha256:
        raise ModelError(f"{path} is damaged, or is not {checkpoint.repository}. Delete it. {_by_hand(checkpoint)}")
    return path


def _in_folder(checkpoint: PretrainedWeights, folder: Path) -> Path:
    for path in (folder / checkpoint.relative_path, folder / WEIGHTS_FILE):
        if path.is_file():
            return path
    raise ModelError(f"{FOLDER_VARIABLE} names {folder}, which lacks the weights. {_by_hand(checkpoint)}")


def _from_hub(checkpoint: PretrainedWeights) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(checkpoint.repository, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(checkpoint.repository, WEIGHTS_FILE))
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
        reason = f"{checkpoint.repository} is not cached and can't be downloaded ({type(error).__name__})"
        raise ModelError(f"{reason}. {_by_hand(checkpoint)}") from error


def _by_hand(checkpoint: PretrainedWeights) -> str:
    return (
        "To supply the weights from a folder, "
        f"save https://huggingface.co/{checkpoint.repository}/resolve/main/{WEIGHTS_FILE} "
        f"as FOLDER/{checkpoint.relative_path} and set {FOLDER_VARIABLE}=FOLDER."
    )
