"""A model on disk: a folder of safetensors and faiss files under a versioned JSON manifest. Nothing is pickled."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from popout.config import PretrainedWeights
from popout.errors import ModelError
from popout.io.files import file_sha256
from popout.structures.saving import write_atomically

FORMAT, VERSION = "popout-model", 2
MANIFEST_FILE, TOP_DOWN_FILE, BOTTOM_UP_FILE = "manifest.json", "top_down.safetensors", "bottom_up.safetensors"
CONSTANTS_FILE = "paper.json"  # all that the `paper` method's discovery half needs
ORIGIN_FILE = "origin.txt"  # NAME/VERSION, beside a model that came from the registry
BUNDLED = Path(__file__).parents[1] / "bundled"
PAPER = Path(__file__).parents[1] / "papers/siva/without_corpus"


@dataclass(frozen=True)
class Manifest:
    method: str
    encoder: PretrainedWeights | None  # to download. A `paper` model holds all its weights.
    files: dict[str, str]  # name to SHA-256

    @property
    def top_down(self) -> bool:
        return TOP_DOWN_FILE in self.files

    @property
    def bottom_up(self) -> bool:
        return BOTTOM_UP_FILE in self.files or CONSTANTS_FILE in self.files

    @property
    def drafts(self) -> bool:
        """Whether its method mostly reads a large image at a reduced size."""
        return self.method == "fast"

    @property
    def fingerprint(self) -> str:
        """Equal for two models exactly when all their weights are."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()

    @classmethod
    def seal(cls, folder: Path, method: str, encoder: PretrainedWeights | None) -> None:
        """Make a model of the files in `folder`."""
        manifest = cls(method, encoder, {file.name: file_sha256(file) for file in sorted(folder.iterdir())})
        stored = {"format": FORMAT, "version": VERSION, **asdict(manifest)}
        write_atomically(folder / MANIFEST_FILE, json.dumps(stored, indent=2).encode() + b"\n")

    @classmethod
    def parse(cls, content: bytes, origin: Path) -> "Manifest":
        try:
            stored = json.loads(content)
            if stored["format"] == FORMAT and stored["version"] > VERSION:
                raise ModelError(f"{origin} was written by a newer popout (format {stored['version']}); upgrade popout")
            if stored["format"] == FORMAT and stored["version"] < VERSION:
                raise ModelError(f"{origin} dates from before popout's first release; build it again with `dvc repro`")
            encoder = None if stored["method"] == "paper" else PretrainedWeights(**stored["encoder"])
            manifest = cls(stored["method"], encoder, dict(stored["files"]))
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{origin} has a {MANIFEST_FILE} that is damaged or not popout's: {error!r}") from error
        if manifest.method not in ("fast", "paper"):
            raise ModelError(f"{origin} uses the method {manifest.method!r}, which this popout lacks")
        if any(Path(name).name != name for name in manifest.files):
            raise ModelError(f"{origin} lists files outside its own folder")
        return manifest

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """The manifest, once every file that it lists has been checked."""
        if not (folder / MANIFEST_FILE).is_file():
            raise ModelError(f"{folder} is not a model: give a folder with a {MANIFEST_FILE}, or models:/NAME@ALIAS")
        manifest = cls.parse((folder / MANIFEST_FILE).read_bytes(), folder)
        for name, sha256 in manifest.files.items():
            if not (folder / name).is_file() or file_sha256(folder / name) != sha256:
                raise ModelError(f"{folder / name} is missing or damaged; copy or build the model again")
        return manifest


def version_name(folder: Path, manifest: Manifest) -> str:
    """The start of its fingerprint, after NAME/VERSION+ if it came from the registry."""
    origin = folder / ORIGIN_FILE
    return (f"{origin.read_text('utf-8')}+" if origin.exists() else "") + manifest.fingerprint[:12]
