"""Packing a model as TorchServe archives, one for each endpoint that its halves can answer."""

import zipfile
from pathlib import Path

from popout.errors import ModelError
from popout.manifest import MANIFEST_FILE, Manifest


def build_archives(model_folder: Path, out: Path) -> None:
    from model_archiver import ModelArchiver, ModelArchiverConfig

    manifest = Manifest.read(model_folder)
    endpoints = ["saliency", *["localise", "identify"] * manifest.top_down, *["proposals"] * manifest.bottom_up]
    out.mkdir(parents=True, exist_ok=True)
    for endpoint in endpoints:
        config = ModelArchiverConfig(
            model_name=endpoint,
            handler=str(Path(__file__).with_name("handler.py")),
            version=manifest.fingerprint[:12],
            export_path=str(out),
            force=True,
        )
        ModelArchiver.generate_model_archive(config)
        # Not as `extra_files`, which the archiver splits at every comma in their paths.
        with zipfile.ZipFile(out / f"{endpoint}.mar", "a") as archive:
            for name in (MANIFEST_FILE, *manifest.files):
                archive.write(model_folder / name, name)


def archived_manifests(folder: Path) -> dict[str, Manifest]:
    """Each archive's endpoint, and the manifest of its model."""
    try:
        found = {
            f.stem: Manifest.parse(zipfile.Path(f, MANIFEST_FILE).read_bytes(), f) for f in sorted(folder.glob("*.mar"))
        }
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise ModelError(f"{folder} holds an archive that is damaged or not popout's: {error}") from error
    if not found:
        raise ModelError(f"there are no archives in {folder}; `dvc repro` builds them")
    return found
