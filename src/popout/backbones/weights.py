"""Finding pretrained weights: in the user's folder, in the Hugging Face cache, or by downloading them."""

import os
from pathlib import Path

from popout.config import DINO, DINOV2, RESNET, SAM, WEIGHTS_FILE, PretrainedWeights
from popout.errors import ModelError
from popout.io.files import file_sha256

FOLDER_VARIABLE = "POPOUT_WEIGHTS"
# The commit to download from each repository, so that a later upload there can't break a released popout.
REVISIONS = {
    DINOV2.repository: "c04b5193082a8d5b0c4856c7937384a48136c5de",
    DINO.repository: "10e440b8a34dfd657a90f2fcaa988c6b6a2f0da4",
    RESNET.repository: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    SAM.repository: "de431c4043854a71d8101e17995dfe596bf101a5",
}


def locate(checkpoint: PretrainedWeights) -> Path:
    """Return the path of a safetensors file whose SHA-256 has been checked against the checkpoint's.

    If POPOUT_WEIGHTS names a folder, the file must be there. Otherwise it comes from the Hugging Face cache, and is
    downloaded if it is missing or damaged there.
    """
    folder = os.environ.get(FOLDER_VARIABLE)
    return _in_folder(checkpoint, Path(folder).expanduser()) if folder else _from_hub(checkpoint)


def _in_folder(checkpoint: PretrainedWeights, folder: Path) -> Path:
    for path in (folder / checkpoint.relative_path, folder / WEIGHTS_FILE):
        if not path.is_file():
            continue
        if (sha256 := file_sha256(path)) == checkpoint.sha256:
            return path
        if all(sha256 != other.sha256 for other in (DINOV2, DINO, RESNET, SAM)):  # Another network's file is intact.
            raise _damaged(checkpoint, path)
    raise ModelError(f"{FOLDER_VARIABLE} names {folder}, which lacks the weights. {_advice(checkpoint)}")


def _from_hub(checkpoint: PretrainedWeights) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    repository, pinned = checkpoint.repository, _revision(checkpoint)
    for revision in (pinned, "main"):  # Another program may have cached the same weights under another commit.
        cached = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE, revision=revision)
        if isinstance(cached, str) and file_sha256(Path(cached)) == checkpoint.sha256:
            return Path(cached)
    try:
        path = Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE, revision=pinned))
        if file_sha256(path) != checkpoint.sha256:  # The hub's client reuses a cached file without checking it.
            huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE, revision=pinned, force_download=True)
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        cause = getattr(error, "strerror", None) or type(error).__name__
        reason = f"the cache has no intact copy of {repository}, and it can't be downloaded ({cause})"
        raise ModelError(f"{reason}. {_advice(checkpoint)}") from error
    if file_sha256(path) != checkpoint.sha256:
        raise _damaged(checkpoint, path)
    return path


def _damaged(checkpoint: PretrainedWeights, path: Path) -> ModelError:
    return ModelError(f"{path} is damaged, or is not {checkpoint.repository}. {_advice(checkpoint)}")


def _revision(checkpoint: PretrainedWeights) -> str:
    return REVISIONS.get(checkpoint.repository, "main")


def _advice(checkpoint: PretrainedWeights) -> str:
    return (
        "To supply the weights from a folder, "
        f"save https://huggingface.co/{checkpoint.repository}/resolve/{_revision(checkpoint)}/{WEIGHTS_FILE} "
        f"as FOLDER/{checkpoint.relative_path} and set {FOLDER_VARIABLE}=FOLDER."
    ) + (" Or use --model fast, which doesn't need these weights." if checkpoint == SAM else "")
