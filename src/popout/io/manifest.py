"""A model on disk: a folder of safetensors, faiss and JSON files under a versioned manifest. Nothing is pickled."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from popout.config import ModelConfig, PretrainedWeights
from popout.errors import ModelError
from popout.io.files import PACKAGE, file_sha256
from popout.structures.saving import write_atomically

FORMAT, VERSION, OLDEST_VERSION = "popout-model", 3, 2
MANIFEST_FILE, CONFIG_FILE = "manifest.json", "config.json"
TOP_DOWN_FILE, BOTTOM_UP_FILE = "top_down.safetensors", "bottom_up.safetensors"
REGIONS_FILE = "regions.safetensors"  # A model of format 2 has none, and uses the bundled model's.
# Only a model from `popout train` has these, and a concept file for each class.
CLASSES_FILE, CLOSED_SET_FILE = "classes.json", "closed_set.safetensors"
ORIGIN_FILE = "origin.txt"  # It holds NAME/VERSION, beside a model that came from the registry.
BUNDLED, PAPER = PACKAGE / "bundled", PACKAGE / "papers/siva/without_corpus"
# Format 2 had no config.json. Its models all ran with these values, and a `paper` model kept a few in paper.json.
FORMAT_2_CONFIG, FORMAT_2_PAPER_FILE = Path(__file__).with_name("format_2_config.json"), "paper.json"


@dataclass(frozen=True)
class Manifest:
    """What a model is made of."""

    method: str  # "fast" or "paper"
    encoder: PretrainedWeights | None  # The weights to download. A `paper` model holds all of its own.
    files: dict[str, str]  # The SHA-256 of each file, by name.

    @property
    def top_down(self) -> bool:
        """Whether the model can `find` and `identify`."""
        return TOP_DOWN_FILE in self.files

    @property
    def bottom_up(self) -> bool:
        """Whether the model can `discover`. The `paper` method needs no weights for that."""
        return BOTTOM_UP_FILE in self.files or self.method == "paper"

    @property
    def drafts(self) -> bool:
        """Whether the method mostly reads a large image at a reduced size, so that a draft of a JPEG will do."""
        return self.method == "fast"

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for two models exactly when their weights and configurations are."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()

    @classmethod
    def seal(cls, folder: Path, method: str, encoder: PretrainedWeights | None, config: ModelConfig) -> None:
        """Make a model of the files in `folder`, by writing its configuration and its manifest."""
        write_atomically(folder / CONFIG_FILE, config.to_json())
        manifest = cls(method, encoder, {file.name: file_sha256(file) for file in sorted(folder.iterdir())})
        stored = {"format": FORMAT, "version": VERSION, **asdict(manifest)}
        write_atomically(folder / MANIFEST_FILE, json.dumps(stored, indent=2).encode() + b"\n")

    @classmethod
    def parse(cls, content: bytes, origin: Path) -> Manifest:
        """Parse the bytes of a manifest. `origin` is the folder or archive that errors name."""
        try:
            stored = json.loads(content)
            if stored["format"] == FORMAT and stored["version"] > VERSION:
                raise ModelError(f"{origin} was written by a newer popout (format {stored['version']}); upgrade popout")
            if stored["format"] == FORMAT and stored["version"] < OLDEST_VERSION:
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
    def read(cls, folder: Path) -> Manifest:
        """Read a model's manifest, and check the hash of every file that it lists."""
        if not (folder / MANIFEST_FILE).is_file():
            raise ModelError(f"{folder} is not a model: give a folder with a {MANIFEST_FILE}, or models:/NAME@ALIAS")
        manifest = cls.parse((folder / MANIFEST_FILE).read_bytes(), folder)
        for name, sha256 in manifest.files.items():
            if not (folder / name).is_file() or file_sha256(folder / name) != sha256:
                raise ModelError(f"{folder / name} is missing or damaged; copy or build the model again")
        return manifest

    def config(self, folder: Path) -> ModelConfig:
        """Read the configuration of this model, whose files are in `folder`."""
        try:
            stored = json.loads((folder / CONFIG_FILE if CONFIG_FILE in self.files else FORMAT_2_CONFIG).read_bytes())
            if CONFIG_FILE not in self.files:  # It takes the sections of the bundled region heads with their weights.
                stored = json.loads((BUNDLED / CONFIG_FILE).read_bytes()) | stored
            if FORMAT_2_PAPER_FILE in self.files:
                stored["paper"] |= json.loads((folder / FORMAT_2_PAPER_FILE).read_bytes())
            return ModelConfig.from_dict(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{folder / CONFIG_FILE} is not a whole configuration: {error!r}") from error


def move_model(built: Path, out: Path) -> None:
    """Move a sealed model from `built` into `out`, in place of any earlier one. Other files in `out` stay."""
    earlier, files = out / MANIFEST_FILE, Manifest.read(built).files
    stale = Manifest.parse(earlier.read_bytes(), out).files.keys() - files.keys() if earlier.exists() else set()
    for name in (*files, MANIFEST_FILE):  # A mixture of old and new files would fail its hashes.
        (built / name).replace(out / name)
    for name in (*stale, ORIGIN_FILE):
        (out / name).unlink(missing_ok=True)


def version_name(folder: Path, manifest: Manifest) -> str:
    """Return the start of a model's fingerprint, after "NAME/VERSION+" if it came from the registry."""
    origin = folder / ORIGIN_FILE
    return (f"{origin.read_text('utf-8')}+" if origin.exists() else "") + manifest.fingerprint[:12]
