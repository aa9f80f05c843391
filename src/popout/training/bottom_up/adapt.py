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
from safetensors.torch import load_file

from popout.backbones.encoder import Encoder
from popout.backbones.precision import choose_device
from popout.config import ModelConfig
from popout.errors import InputError, ModelError, OnError
from popout.evaluation.leakage import TRAINING_IMAGES_FILE
from popout.io.classes import class_files
from popout.io.folders import keyed
from popout.io.images import read_image
from popout.io.manifest import BOTTOM_UP_FILE, REGIONS_FILE, TOP_DOWN_FILE, Manifest, move_model
from popout.io.model_source import model_folder
from popout.io.progress import track
from popout.io.tensors import save_tensors
from popout.modeling.saliency import SaliencyHead
from popout.papers.siva.corpus import write_pixel_corpus
from popout.training.bottom_up.corpus import write_corpus
from popout.training.bottom_up.corpus_features import CorpusFeatures
from popout.training.bottom_up.self_training import self_train
from popout.training.loop import seeded

CACHE = ".popout-index"  # It lies inside the model's folder, but is no part of the model.
# The pipeline's defaults are the same, and a test keeps them so.
SAMPLE, PROTOTYPES, EPOCHS, RATE = 1000, 12, 2.0, 0.001


@dataclass(frozen=True)
class Indexed:
    """What `adapt` did."""

    images: int  # Different images in the corpus.
    encoded: int  # Those of them that no earlier run had seen.
    scenes: int  # Fixed scenes in the background model.


def adapt(
    images: Sequence[Path], out: Path, source: str | os.PathLike[str] | None, device: str, on_error: OnError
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
            by_content, config = dict(keyed(images, on_error)), base.config(folder)
            if base.encoder is None:
                return build_model(partial(_paper_half, by_content, on_error), folder, base, out)
            features = CorpusFeatures(by_content, Encoder(base.encoder, config.encoder, chosen), out / CACHE, on_error)
            return build_model(partial(fast_half, features, folder), folder, base, out)
    except Timeout:
        raise InputError(f"another `popout index` is writing to {out}") from None


def build_model(half: Callable[[ModelConfig, Path], Indexed], folder: Path, base: Manifest, out: Path) -> Indexed:
    """Copy the model in `folder`, whose manifest is `base`, to `out`, with the discovery half that `half` writes."""
    built, config = out / CACHE / "model", base.config(folder)
    shutil.rmtree(built, ignore_errors=True)
    built.mkdir(parents=True)
    done = half(config, built)
    for name in base.files.keys() & {TOP_DOWN_FILE, REGIONS_FILE, TRAINING_IMAGES_FILE, *class_files(base)}:
        shutil.copyfile(folder / name, built / name)
    Manifest.seal(built, base.method, base.encoder, config)
    move_model(built, out)
    return done


def _paper_half(images: dict[str, Path], on_error: OnError, config: ModelConfig, out: Path) -> Indexed:
    def readable() -> Iterator[Image.Image]:
        for key in track(sorted(images), "Indexing"):
            try:
                yield read_image(images[key]).rgb
            except InputError as error:
                on_error(error)

    count = write_pixel_corpus(readable(), out, config.paper)
    return Indexed(count, count, 0)


def fast_half(features: CorpusFeatures, folder: Path, config: ModelConfig, out: Path) -> Indexed:
    """Write a `fast` discovery half to `out`, fine-tuning the saliency head of the model in `folder`."""
    random, head = seeded(0), SaliencyHead(config).to(features.encoder.device)
    head.load_state_dict(load_file(folder / BOTTOM_UP_FILE))
    sample = features.sample(SAMPLE)
    scenes = write_corpus(features, sample, head.space, PROTOTYPES, config, out)
    self_train(head, features, sample, EPOCHS, RATE, random)
    save_tensors(head.state_dict(), out / BOTTOM_UP_FILE)
    return Indexed(len(features.images), features.encoded, scenes)
