"""A copy of what a local MLflow database registers, from which a lost one is rebuilt. A server has its own backups."""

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
TRIAL_FILE, VERSIONS_FILE = "trial.json", "versions.json"


@dataclass(frozen=True)
class Kept:
    trial: Run
    model: Path
    report: Path
    tags: dict[str, str]
    aliases: list[str]


def database_file(uri: str) -> Path | None:
    return Path(make_url(uri).database or "").resolve() if uri.startswith("sqlite:///") else None


class History:
    """In `mlflow.history` beside `mlflow.db`: a folder for each registered name, and in it one for each trial."""

    def __init__(self, uri: str) -> None:
        database = database_file(uri)
        self._folder = database and database.with_suffix(".history")

    def keep(self, trial: Run, key: str, model: Path, report: Path) -> None:
        if self._folder and not (folder := self._folder / trial.name / key).joinpath(TRIAL_FILE).exists():
            for name, source in (("model", model), ("report", report)):
                shutil.copytree(source, folder / name, copy_function=shutil.copyfile, dirs_exist_ok=True)
            _write(folder / TRIAL_FILE, asdict(trial))

    def note(self, client: Any, name: str) -> None:
        """The versions' order, tags and aliases, as they are now."""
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
        return sorted(file.parent.name for file in self._folder.glob(f"*/{VERSIONS_FILE}")) if self._folder else []

    def versions(self, name: str) -> Iterator[Kept]:
        assert self._folder
        for version in _read(self._folder / name / VERSIONS_FILE):
            folder = self._folder / name / version["tags"].get("trial", "none")
            if (folder / TRIAL_FILE).exists():
                yield Kept(Run(**_read(folder / TRIAL_FILE)), folder / "model", folder / "report", **version)


def _write(file: Path, content: object) -> None:
    write_atomically(file, json.dumps({"version": VERSION, "content": content}).encode())


def _read(file: Path) -> Any:
    stored = json.loads(file.read_bytes())
    if stored["version"] > VERSION:
        raise ModelError(f"{file} was written by a newer popout; upgrade")
    return stored["content"]
