"""What indexing computes from each image, cached by the image's content so that none is encoded twice.

A sample of the images keeps all its patches, to train on. The rest keep only their few prototypes.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image
from safetensors.torch import save
from torch import Tensor

from popout.backbones.encoder import Encoder
from popout.config import DINO
from popout.errors import InputError, OnError
from popout.io.images import read_image
from popout.io.progress import track
from popout.modeling.projection import PatchSpace
from popout.store.cache import Store
from popout.store.corpus import CorpusEntry
from popout.store.tensors import TensorStore
from popout.structures.features import Features
from popout.training.bottom_up.teacher import TEACHER_CONFIG, pseudo_mask

# The source that the cached values depend on.
PACKAGES = ("structures", "io", "backbones", "modeling", "store", "inference/bottom_up", "training/bottom_up")


@dataclass(frozen=True)
class CachedFeatures:
    """An image of the sample: some of its `Features`, and the teacher's `pseudo_mask` (rows, columns)."""

    embedding: Tensor
    patches: Tensor
    attention: Tensor
    colours: Tensor
    pseudo_mask: Tensor


class CorpusFeatures:
    """The features of `images`, which are keyed by their files' hashes. They are cached below `root`.

    An image that can't be read is passed to `on_error`, and left out. `encoded` counts those that were not cached.
    """

    def __init__(self, images: Mapping[str, Path], encoder: Encoder, root: Path, on_error: OnError) -> None:
        self.images, self.encoder, self._on_error, self.encoded = dict(sorted(images.items())), encoder, on_error, 0
        weights = encoder.weights.sha256 + DINO.sha256
        store = Store.for_computation(root, weights, str(encoder.precision), (encoder.config, TEACHER_CONFIG), PACKAGES)
        store.delete_siblings()
        self._folder = store.folder
        self.sampled = TensorStore(Store(store.folder / "sample"), CachedFeatures, encoder.device)

    @cached_property
    def _teacher(self) -> Encoder:
        return Encoder(DINO, TEACHER_CONFIG, self.encoder.device, keys=True)

    def sample(self, size: int) -> list[str]:
        """Put up to `size` images into `sampled`, in place of any others, and return their keys.

        They are the first by their hashes, which is a fair sample that more images change only a little.
        """
        keys, waiting = [], iter(list(self.images))
        for _ in track(range(min(size, len(self.images))), "Encoding a sample"):
            for key in waiting:
                if key not in self.sampled.store and (encoded := self.encode(key)):
                    image, view = encoded
                    mask = self.pseudo_mask(image, view)
                    self.sampled[key] = CachedFeatures(view.embedding, view.patches, view.attention, view.colours, mask)
                if key in self.images:
                    keys.append(key)
                    break
        if not keys:
            raise InputError("none of the images can be read")
        self.sampled.store.keep_only(keys)
        return keys

    def entries(self, space: PatchSpace, prototypes: int) -> Iterator[CorpusEntry]:
        """Yield each image's entry for the corpus, with this many `prototypes`."""
        name = hashlib.sha256(save({k: v.cpu() for k, v in space.state_dict().items()})).hexdigest()[:12]
        cache = TensorStore(Store(self._folder / f"{name}-{prototypes}"), CorpusEntry, self.encoder.device)
        for key in track(list(self.images), "Indexing"):
            if not (entry := cache.get(key)):
                view: CachedFeatures | Features | None = self.sampled.get(key)
                if not (view := view or (encoded[1] if (encoded := self.encode(key)) else None)):
                    continue
                projected = space.project(space.unit(view.patches))
                cache[key] = entry = CorpusEntry.of(view.embedding, projected, view.attention, prototypes)
            yield entry

    def encode(self, key: str) -> tuple[Image.Image, Features] | None:
        """Read and encode one image, or leave it out and return None if it can't be read."""
        try:
            image = read_image(self.images[key]).rgb
        except InputError as error:
            del self.images[key]
            self._on_error(error)
            return None
        self.encoded += 1
        return image, self.encoder([self.encoder.fit(image)])[0]

    def pseudo_mask(self, image: Image.Image, view: Features) -> Tensor:
        """Return the teacher's mask of the image's main object, on the grid of its `view`."""
        return pseudo_mask(image, self._teacher, view.shape)
