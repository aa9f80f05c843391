"""`popout index`: a model whose discovery half is rebuilt on the user's own unlabelled images."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from PIL import Image
from safetensors.torch import load_file, save_file

from popout.backbones.encoder import Encoder
from popout.backbones.precision import choose_device
from popout.errors import InputError, ModelError
from popout.inference.bottom_up.background_model import BackgroundModel
from popout.io.folders import keyed
from popout.io.images import read_image
from popout.io.manifest import BOTTOM_UP_FILE, CONSTANTS_FILE, MANIFEST_FILE, TOP_DOWN_FILE, Manifest
from popout.io.model_source import model_folder
from popout.io.progress import track
from popout.modeling.saliency import SaliencyHead
from popout.papers.siva.corpus import write_pixel_corpus
from popout.training.bottom_up.corpus import write_corpus
from popout.training.bottom_up.corpus_features import CorpusFeatures
from popout.training.bottom_up.self_training import self_train
from popout.training.loop import seeded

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
            by_content = dict(keyed(images, on_fault))
            if base.encoder is None:
                return build_model(partial(_paper_half, by_content, on_fault), folder, base, out)
            studies = CorpusFeatures(by_content, Encoder(base.encoder, chosen), out / CACHE, on_fault)
            return build_model(partial(fast_half, studies, folder), folder, base, out)
    except Timeout:
        raise InputError(f"another `popout index` is writing to {out}") from None


def build_model(half: Callable[[Path], Indexed], folder: Path, base: Manifest, out: Path) -> Indexed:
    """The model in `folder`, whose manifest is `base`, with the discovery half that `half` writes to a folder."""
    built = out / CACHE / "model"
    shutil.rmtree(built, ignore_errors=True)
    built.mkdir(parents=True)
    done = half(built)
    for name in {TOP_DOWN_FILE, CONSTANTS_FILE} & base.files.keys():
        shutil.copyfile(folder / name, built / name)
    Manifest.seal(built, base.method, base.encoder)
    for name in (*Manifest.read(built).files, MANIFEST_FILE):  # a mixture of old and new fails its hashes
        (built / name).replace(out / name)
    return done


def _paper_half(images: dict[str, Path], on_fault: Callable[[InputError], None], out: Path) -> Indexed:
    def readable() -> Iterator[Image.Image]:
        for key in track(sorted(images), "Indexing"):
            try:
                yield read_image(images[key]).rgb
            except InputError as error:
                on_fault(error)

    count = write_pixel_corpus(readable(), out)
    return Indexed(count, count, 0)


def fast_half(studies: CorpusFeatures, folder: Path, out: Path) -> Indexed:
    """Starting from the head of the model in `folder`."""
    random, head = seeded(0), SaliencyHead().to(studies.encoder.device)
    head.load_state_dict(load_file(folder / BOTTOM_UP_FILE))
    sample = studies.sample(SAMPLE)
    write_corpus(studies, sample, head.space, PROTOTYPES, out)
    self_train(head, sample, EPOCHS, RATE, random)
    save_file(head.state_dict(), out / BOTTOM_UP_FILE)
    studies.keep_only(sample)
    return Indexed(len(studies.images), studies.encoded, len(BackgroundModel.load(out, torch.device("cpu"))))
