"""Encoded training scenes and crops on disk, read a few at a time so that memory doesn't grow with the data."""

import json
from pathlib import Path

import numpy as np
import torch

from popout.backbones.encoder import Encoder
from popout.config import EncoderConfig
from popout.data.dataset import Record
from popout.io.images import read_image
from popout.io.progress import track
from popout.modeling.crops import Crops
from popout.store.cache import Store
from popout.store.tensors import TensorStore
from popout.structures.features import Features, max_cells

BATCH = 32


class EncodedScenes(TensorStore[Features]):
    """The features of each training image, by its key. They are a stage's output, so DVC keeps them up to date."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__(Store(folder), Features, device)

    def encode(self, records: list[Record], encoder: Encoder) -> None:
        """Encode and store each record's image."""
        for start in track(range(0, len(records), BATCH), "Encoding scenes"):
            batch = records[start : start + BATCH]
            views = [encoder.fit(read_image(record.path).rgb) for record in batch]
            for record, features in zip(batch, encoder(views), strict=True):
                self[record.key] = features


class EncodedCrops:
    """Each object's crop, plain (copy 0) and jittered, in memory-mapped arrays of (objects, copies, ...).

    `labels` holds each object's class, or None for a piece of background; `sources` the key of its image; and
    `boxes` its xyxy in shares of that image's sides.
    """

    def __init__(self, folder: Path, device: torch.device, writable: bool = False) -> None:
        listed = json.loads((folder / "objects.json").read_bytes())
        self.labels: list[str | None] = [label for label, _, _ in listed["objects"]]
        self.sources: list[str] = [source for _, source, _ in listed["objects"]]
        self.boxes = np.reshape([box for _, _, box in listed["objects"]], (-1, 4))
        self.copies: int = listed["copies"]
        self.device = device
        self._arrays = {
            name: np.load(folder / f"{name}.npy", "r+" if writable else "r") for name in Crops.__dataclass_fields__
        }

    @classmethod
    def create(
        cls, folder: Path, objects: list[tuple[str | None, str, list[float]]], copies: int, config: EncoderConfig
    ) -> EncodedCrops:
        """Make empty arrays in `folder` for `objects`, each given as its label, its image's key and its box."""
        (folder / "objects.json").write_text(json.dumps({"objects": objects, "copies": copies}))
        cells, channels = max_cells(config.crop_patches), config.width
        for name, shape in (
            ("patches", (cells, channels)),
            ("intermediate", (cells, channels)),
            ("embeddings", (channels,)),
            ("layout", (cells, 4)),
            ("colours", (cells, 3)),
        ):
            np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.float16, (len(objects), copies, *shape))
        return cls(folder, torch.device("cpu"), writable=True)

    def write(self, index: int, copies: Crops) -> None:
        """Store all the `copies` of the object with this `index`."""
        for name, array in self._arrays.items():
            array[index] = getattr(copies, name).cpu().numpy()

    def read(self, objects: np.ndarray, copies: np.ndarray) -> Crops:
        """Return a batch of B crops, given each one's number in `objects` (B,) and in `copies` (B,)."""
        return Crops(**{name: torch.from_numpy(a[objects, copies]).to(self.device) for name, a in self._arrays.items()})
