"""`popout index`: a model whose discovery half is rebuilt on the user's own unlabelled images."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from safetensors.torch import load_file, save_file

from popout.bottom_up.fixtures import Fixtures
from popout.bottom_up.saliency import SaliencyHead
from popout.encoders.encoder import Encoder, choose_device
from popout.encoders.weights import file_sha256
from popout.errors import InputError, ModelError
from popout.indexing.build import write_corpus
from popout.indexing.self_training import self_train
from popout.indexing.studies import Studies
from popout.loop import seeded
from popout.manifest import BOTTOM_UP_FILE, MANIFEST_FILE, TOP_DOWN_FILE, Manifest, model_folder
from popout.progress import track

CACHE = ".popout-index"  # inside the model's folder, but no part of the model
# The pipeline's defaults are the same; a test keeps them so.
SAMPLE, PROTOTYPES, EPOCHS, RATE = 1000, 12, 2.0, 0.001


@dataclass(frozen=True)
class Indexed:
    images: int  # different ones, in the corpus
    encoded: int  # of those, the ones that no earlier run had seen
    scenes: int  # that it shows again and again


def adapt(
    images: Sequence[Path],
    out: Path,
    source: str | os.PathLike[str] | None,
    device: str,
    on_fault: Callable[[InputError], None],
) -> Indexed:
    """Write to `out` the model `source`, with `images` as its corpus. A killed run leaves its work for the next."""
    folder, chosen = model_folder(source), choose_device(device)
    base = Manifest.read(folder)
    if not base.bottom_up:
        raise ModelError(f"{folder} has no discovery half to adapt; use the bundled model")
    if out.resolve() == folder.resolve():
        raise InputError(f"{out} is the model to start from; give another --out, or leave out --model")
    if out.exists() and any(out.iterdir()) and not (out / CACHE).is_dir():
        raise InputError(f"{out} holds files that `popout index` didn't write; give a new or empty folder")
    (out / CACHE).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / CACHE / "lock", timeout=0), torch.random.fork_rng([]):
            studies = Studies(_by_content(images, on_fault), Encoder(base.encoder, chosen), out / CACHE, on_fault)
            return build_model(studies, folder, base, out)
    except Timeout:
        raise InputError(f"another `popout index` is writing to {out}") from None


def _by_content(images: Sequence[Path], on_fault: Callable[[InputError], None]) -> dict[str, Path]:
    found = {}
    for path in track(images, "Hashing"):
        try:
            found[file_sha256(path)[:32]] = path
        except OSError as error:
            on_fault(InputError(f"{path} can't be read: {error.strerror}"))
    return found


def build_model(studies: Studies, folder: Path, base: Manifest, out: Path) -> Indexed:
    """From the model in `folder`, whose manifest is `base`."""
    random, head, built = seeded(0), SaliencyHead().to(studies.encoder.device), out / CACHE / "model"
    head.load_state_dict(load_file(folder / BOTTOM_UP_FILE))
    sample = studies.sample(SAMPLE)
    shutil.rmtree(built, ignore_errors=True)
    built.mkdir(parents=True)
    write_corpus(studies, sample, head.space, PROTOTYPES, built)
    self_train(head, sample, EPOCHS, RATE, random)
    save_file(head.state_dict(), built / BOTTOM_UP_FILE)
    if base.top_down:
        shutil.copyfile(folder / TOP_DOWN_FILE, built / TOP_DOWN_FILE)
    Manifest.seal(built, base.method, base.encoder)
    for name in (*Manifest.read(built).files, MANIFEST_FILE):  # a mixture of old and new fails its hashes
        (built / name).replace(out / name)
    studies.keep_only(sample)
    return Indexed(len(studies.images), studies.encoded, len(Fixtures.load(out, torch.device("cpu"))))
