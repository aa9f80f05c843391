"""`make bundle`: train from nothing on PASCAL VOC and further domains, and put the model into the package."""

import json
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import yaml

from pipelines.domains import domain_folders
from pipelines.stage import DATA, DATASET, METRICS, write_json
from pipelines.workspace import CHECKOUT, reproduce
from popout.data.dataset import Dataset
from popout.structures.saving import write_atomically

WORKSPACE = CHECKOUT / DATA / "bundle"
TARGET = CHECKOUT / "src/popout/bundled"
MAX_BYTES = 15_000_000
CREDITS = ("makers", "terms", "repository")  # What each domain's source.json must give.
USAGE = "make bundle DATA=VOCdevkit/VOC2007 DOMAINS=FOLDER"


def read_sources(domains: Path) -> dict[str, dict[str, str]]:
    """Return each domain's source.json by the name of its folder, or exit if one doesn't give the CREDITS."""
    sources = {}
    for file in (folder / "source.json" for folder in domain_folders(domains)):
        try:
            sources[file.parent.name] = source = json.loads(file.read_bytes())
            if not all(source[name] for name in CREDITS):
                raise ValueError("one is empty")
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{file} must be JSON that gives {', '.join(CREDITS)}: {error!r}")
    if not sources:
        sys.exit(f"{domains} has no data sets in subfolders; give a folder that has, as in: {USAGE}")
    return sources


def main(voc: Path, domains: Path, benchmarks: list[Path]) -> None:
    """Run the pipeline on `voc` and the `domains`, report on the `benchmarks` too, and replace the bundled model."""
    if not (voc / "Annotations").is_dir():
        sys.exit(f"{voc} has no Annotations folder; give the one that has, as in: {USAGE}")
    sources = read_sources(domains)
    changes = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    changes["ingest"]["folder"] = str(voc.resolve())
    changes["train_regions"]["domains"] = str(domains.resolve())
    copies = WORKSPACE / DATA / "benchmarks"  # DVC doesn't look into linked folders
    shutil.rmtree(copies, ignore_errors=True)
    for folder in benchmarks:
        for file in (file for file in folder.rglob("*") if file.is_file()):
            write_atomically(copies / folder.name / file.relative_to(folder), file.read_bytes())
    reproduce(WORKSPACE, changes)
    model = WORKSPACE / DATA / "model"
    if sum(file.stat().st_size for file in model.iterdir()) > MAX_BYTES:
        sys.exit(f"{model} is over {MAX_BYTES / 1e6:g} MB; lower index.prototypes in pipelines/bundle.yaml")
    parameters = yaml.safe_load((WORKSPACE / "params.yaml").read_bytes())
    parameters["ingest"]["folder"] = voc.resolve().name
    parameters["train_regions"]["domains"] = domains.resolve().name
    data, metrics, registration = (
        json.loads((WORKSPACE / METRICS / f"{name}.json").read_bytes()) for name in ("data", "model", "registration")
    )
    shutil.rmtree(TARGET, ignore_errors=True)
    shutil.copytree(model, TARGET)
    trained = {i.label for record in Dataset.load(WORKSPACE / DATASET).training() for i in record.instances or []}
    data |= {"sha256": registration["data_sha256"], "class_names": sorted(trained)}
    provenance = {"data": data, "domains": sources, "parameters": parameters, "figures": metrics}
    write_json(TARGET / "provenance.json", provenance | {"torch": version("torch")})
    print(f"Bundled the model in {TARGET}")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not all(sys.argv[1:]):
        sys.exit(f"give both folders, as in: {USAGE}")
    data_folder, domains_folder, *benchmark_folders = (Path(folder).expanduser() for folder in sys.argv[1:])
    main(data_folder, domains_folder, benchmark_folders)
