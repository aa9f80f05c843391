"""A backup of what a local MLflow database registers, from which a lost one is rebuilt. A server has its own."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import make_url

from popout.errors import ModelError
from popout.structures.saving import write_atomically
from popout.tracking.run import Run

VERSION = 1
RUN_FILE, VERSIONS_FILE = "trial.json", "versions.json"
METRICS_KEY = "figures"  # The key in RUN_FILE that holds `Run.metrics`.
KEY_TAG = "trial"  # The tag of a run and of its version that holds `Run.key`.


@dataclass(frozen=True)
class StoredVersion:
    """One registered version in the backup: its run, the folders of its model and report, its tags and its aliases."""

    run: Run
    model: Path
    report: Path
    tags: dict[str, str]
    aliases: list[str]


def database_file(uri: str) -> Path | None:
    """Return the file that a SQLite tracking URI names, or None for any other kind of URI."""
    return Path(make_url(uri).database or "").resolve() if uri.startswith("sqlite:///") else None


class History:
    """The backup of the registry at a tracking URI. It stays empty unless that is a SQLite file.

    It lies in `mlflow.history` beside `mlflow.db`, with a folder for each registered name, and in that one for each
    run.
    """

    def __init__(self, uri: str) -> None:
        database = database_file(uri)
        self._folder = database and database.with_suffix(".history")

    def save_run(self, run: Run, key: str, model: Path, report: Path) -> None:
        """Copy a run with its `model` and `report` folders, unless one with this `key` is there already."""
        if self._folder and not (folder := self._folder / run.name / key).joinpath(RUN_FILE).exists():
            for name, source in (("model", model), ("report", report)):
                shutil.copytree(source, folder / name, copy_function=shutil.copyfile, dirs_exist_ok=True)
            fields = asdict(run)
            fields[METRICS_KEY] = fields.pop("metrics")
            _write(folder / RUN_FILE, fields)

    def save_versions(self, client: Any, name: str) -> None:
        """Record the present order, tags and aliases of the versions of `name`."""
        if self._folder:
            aliases = client.get_registered_model(name).aliases
            entries = sorted(client.search_model_versions(f"name = '{name}'"), key=lambda entry: int(entry.version))
            versions = [
                {
                    "tags": entry.tags,
                    "aliases": [a for a, number in aliases.items() if int(number) == int(entry.version)],
                }
                for entry in entries
            ]
            _write(self._folder / name / VERSIONS_FILE, versions)

    def names(self) -> list[str]:
        """Return the registered names that the backup has."""
        return sorted(file.parent.name for file in self._folder.glob(f"*/{VERSIONS_FILE}")) if self._folder else []

    def versions(self, name: str) -> Iterator[StoredVersion]:
        """Yield the versions of `name` that the backup has, oldest first."""
        assert self._folder
        for version in _read(self._folder / name / VERSIONS_FILE):
            folder = self._folder / name / version["tags"].get(KEY_TAG, "none")
            if (folder / RUN_FILE).exists():
                fields = _read(folder / RUN_FILE)
                fields["metrics"] = fields.pop(METRICS_KEY)
                yield StoredVersion(Run(**fields), folder / "model", folder / "report", **version)


def _write(file: Path, content: object) -> None:
    write_atomically(file, json.dumps({"version": VERSION, "content": content}).encode())


def _read(file: Path) -> Any:
    stored = json.loads(file.read_bytes())
    if stored["version"] > VERSION:
        raise ModelError(f"{file} was written by a newer popout; upgrade")
    return stored["content"]
