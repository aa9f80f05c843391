"""Pretrained checkpoints: which ones, where they come from, and that they are the ones meant."""

import os
from dataclasses import dataclass
from pathlib import Path

from popout.errors import ModelError
from popout.files import file_sha256

FILE = "model.safetensors"
FOLDER_VARIABLE = "POPOUT_WEIGHTS"


@dataclass(frozen=True)
class Checkpoint:
    """A repository on huggingface.co, and the SHA-256 of its weights."""

    repository: str
    sha256: str

    @property
    def relative_path(self) -> Path:
        """Where the weights lie inside a folder of the user's."""
        return Path(self.repository.rpartition("/")[2], FILE)


DINOV2 = Checkpoint(
    "timm/vit_small_patch14_reg4_dinov2.lvd142m", "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"
)
DINO = Checkpoint("timm/vit_small_patch16_224.dino", "8d4795b8e4e327c6d841e15a2e3e6d88c45346256a43f8cdae8c26d92c806f7a")
RESNET = Checkpoint("timm/resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612")


def locate(checkpoint: Checkpoint) -> Path:
    """The verified weights: from the folder that POPOUT_WEIGHTS names, else from the hub's cache, else downloaded."""
    folder = os.environ.get(FOLDER_VARIABLE)
    path = _in_folder(checkpoint, Path(folder).expanduser()) if folder else _from_hub(checkpoint)
    if file_sha256(path) != checkpoint.sha256:
        raise ModelError(f"{path} is damaged, or is not {checkpoint.repository}. Delete it. {_by_hand(checkpoint)}")
    return path


def _in_folder(checkpoint: Checkpoint, folder: Path) -> Path:
    for path in (folder / checkpoint.relative_path, folder / FILE):
        if path.is_file():
            return path
    raise ModelError(f"{FOLDER_VARIABLE} names {folder}, which lacks the weights. {_by_hand(checkpoint)}")


def _from_hub(checkpoint: Checkpoint) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(checkpoint.repository, FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(checkpoint.repository, FILE))
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
        reason = f"{checkpoint.repository} is not cached and can't be downloaded ({type(error).__name__})"
        raise ModelError(f"{reason}. {_by_hand(checkpoint)}") from error


def _by_hand(checkpoint: Checkpoint) -> str:
    return (
        f"To supply the weights from a folder, save https://huggingface.co/{checkpoint.repository}/resolve/main/{FILE} "
        f"as FOLDER/{checkpoint.relative_path} and set {FOLDER_VARIABLE}=FOLDER."
    )
