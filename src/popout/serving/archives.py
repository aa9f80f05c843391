"""Packing a model as TorchServe archives, and reading a model back out of them."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from popout.errors import ModelError
from popout.io.manifest import MANIFEST_FILE, ORIGIN_FILE, Manifest


def endpoints_of(manifest: Manifest) -> list[str]:
    """Return the names of the endpoints that a model can serve."""
    return ["saliency", *["localise", "detect", "identify"] * manifest.top_down, *["proposals"] * manifest.bottom_up]


def build_archives(model_folder: Path, out: Path, names: Sequence[str] = ()) -> None:
    """Write `out/NAME.mar` for each of `names`, by default the model's endpoints. Each holds the whole model."""
    from model_archiver import ModelArchiver, ModelArchiverConfig

    manifest = Manifest.read(model_folder)
    out.mkdir(parents=True, exist_ok=True)
    for name in names or endpoints_of(manifest):
        config = ModelArchiverConfig(
            model_name=name,
            handler=str(Path(__file__).with_name("handler.py")),
            version=manifest.fingerprint[:12],
            export_path=str(out),
            force=True,
        )
        ModelArchiver.generate_model_archive(config)
        # The archiver's own `extra_files` can't be used, since it splits paths at every comma.
        with zipfile.ZipFile(out / f"{name}.mar", "a") as archive:
            for file in (MANIFEST_FILE, *manifest.files, *[ORIGIN_FILE] * (model_folder / ORIGIN_FILE).exists()):
                archive.write(model_folder / file, file)


def unpack_model(archives: Path, out: Path) -> list[str]:
    """Extract the model that a folder's archives share into `out`, and return their endpoints.

    Their handler is not used, so archives that another release of popout built can be served too.
    """
    files = sorted(archives.glob("[!.]*.mar"))
    if not files:
        raise ModelError(f"there are no archives in {archives}; `dvc repro` builds them")
    try:
        manifest, *others = (Manifest.parse(zipfile.Path(file, MANIFEST_FILE).read_bytes(), file) for file in files)
        with zipfile.ZipFile(files[0]) as archive:
            archive.extractall(out, {MANIFEST_FILE, *manifest.files} | ({ORIGIN_FILE} & set(archive.namelist())))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise ModelError(f"{archives} holds an archive that is damaged or not popout's: {error}") from error
    if any(other != manifest for other in others):
        raise ModelError(f"{archives} holds archives of several models; give each model a folder and a server")
    packed = {file.stem for file in files}
    packed |= {"detect"} if "localise" in packed else set()  # Release 0.2 built no archive for it.
    return [endpoint for endpoint in endpoints_of(manifest) if endpoint in packed]
