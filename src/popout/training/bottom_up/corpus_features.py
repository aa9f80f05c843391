"""What indexing learns from each image, kept on disk by the image's content so that none is encoded twice.

A sample of the images keeps all its patches, to train on. The rest keep only their few prototypes.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import overload

from PIL import Image
from safetensors.torch import load, save
from torch import Tensor

from popout.backbones.encoder import Encoder
from popout.backbones.preprocessing import SCENE_PATCHES, fit
from popout.config import DINO
from popout.errors import InputError
from popout.io.images import read_image
from popout.io.progress import track
from popout.modeling.projection import Projection
from popout.store.corpus import Summary
from popout.structures.features import Features
from popout.structures.saving import write_atomically
from popout.training.bottom_up.teacher import first_guess

VERSION = 1  # of what is kept. Raise it when reading, encoding or the teacher changes.


@dataclass(frozen=True)
class CachedFeatures:
    embedding: Tensor
    patches: Tensor
    attention: Tensor
    colours: Tensor
    guess: Tensor  # the teacher's mask


class CorpusFeatures:
    """Of `images`, by the hashes of their files. One that can't be read is passed to `on_fault`, and left out."""

    def __init__(
        self, images: Mapping[str, Path], encoder: Encoder, cache: Path, on_fault: Callable[[InputError], None]
    ) -> None:
        self.images, self.encoder, self._on_fault = dict(sorted(images.items())), encoder, on_fault
        self._folder = cache / f"studies-v{VERSION}-{encoder.checkpoint.sha256[:12]}"
        self.encoded = 0

    def guess(self, image: Image.Image) -> Tensor:
        return first_guess(image, self._teacher)

    @cached_property
    def _teacher(self) -> Encoder:
        return Encoder(DINO, self.encoder.device, keys=True)

    def sample(self, size: int) -> "Sample":
        """The first by their hashes: a fair sample, which more images change without calling back an old one."""
        files: list[Path] = []
        waiting = iter(list(self.images))
        for _ in track(range(min(size, len(self.images))), "Studying a sample"):
            for key in waiting:
                file = self._folder / "sample" / key
                if not file.exists() and (seen := self.look(key)):
                    image, view = seen
                    guess = self.guess(image)
                    write_atomically(
                        file, _packed(CachedFeatures(view.embedding, view.patches, view.attention, view.colours, guess))
                    )
                if file.exists():
                    files.append(file)
                    break
        if not files:
            raise InputError("none of the images can be read")
        return Sample(files, self.encoder)

    def summaries(self, space: Projection, prototypes: int) -> Iterator[Summary]:
        name = hashlib.sha256(save({k: v.cpu() for k, v in space.state_dict().items()})).hexdigest()[:12]
        for key in track(list(self.images), "Indexing"):
            file, whole = self._folder / f"{name}-{prototypes}" / key[:2] / key, self._folder / "sample" / key
            if not file.exists():
                if whole.exists():
                    view: CachedFeatures | Features = Sample([whole], self.encoder)[0]
                elif seen := self.look(key):
                    view = seen[1]
                else:
                    continue
                projected = space.project(space.unit(view.patches))
                write_atomically(file, _packed(Summary.of(view.embedding, projected, view.attention, prototypes)))
            yield Summary(**load(file.read_bytes()))

    def keep_only(self, sample: "Sample") -> None:
        """Delete the patches of images that have left the sample, so that the disk used stays bounded."""
        for file in set((self._folder / "sample").iterdir()) - set(sample.files):
            file.unlink(missing_ok=True)

    def look(self, key: str) -> tuple[Image.Image, Features] | None:
        try:
            image = read_image(self.images[key]).rgb
        except InputError as error:
            del self.images[key]
            self._on_fault(error)
            return None
        self.encoded += 1
        return image, self.encoder([fit(image, SCENE_PATCHES, self.encoder.patch_size)])[0]


class Sample(Sequence[CachedFeatures]):
    """Read from disk one at a time."""

    def __init__(self, files: list[Path], encoder: Encoder) -> None:
        self.files, self._device = files, encoder.device

    def __len__(self) -> int:
        return len(self.files)

    @overload
    def __getitem__(self, index: int) -> CachedFeatures: ...
    @overload
    def __getitem__(self, index: slice) -> list[CachedFeatures]: ...
    def __getitem__(self, index: int | slice) -> CachedFeatures | list[CachedFeatures]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        return CachedFeatures(
            **{name: value.to(self._device) for name, value in load(self.files[index].read_bytes()).items()}
        )


def _packed(kept: CachedFeatures | Summary) -> bytes:
    return save({name: value.cpu().contiguous() for name, value in vars(kept).items()})
