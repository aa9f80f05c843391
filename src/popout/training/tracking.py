"""One MLflow run and one registry version for each evaluated model, and the choice of champion."""

import hashlib
import os
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

from popout.loop import Curves
from popout.manifest import Manifest
from popout.registry import ARTIFACT, import_mlflow

EXPERIMENT = "popout"
DECIDING = ("identify_map", "location_map", "box_ap50", "presence_f1", "corloc")  # their mean picks the champion

Figures = dict[str, float]


@dataclass(frozen=True)
class Trial:
    name: str
    model: Path
    parameters: dict[str, Any]
    data_sha256: str
    protocol_sha256: str
    figures: dict[str, Figures]  # by split
    curves: Curves
    report: Path  # pictures and tables


@dataclass(frozen=True)
class Outcome:
    version: int
    alias: str
    reason: str


def flatten(nested: dict[str, Any], separator: str = ".") -> dict[str, Any]:
    """Sections of values, as `section.name`."""
    flat: dict[str, Any] = {}
    for section, value in nested.items():
        inner = flatten(value, separator) if isinstance(value, dict) else None
        flat |= {section: value} if inner is None else {f"{section}{separator}{k}": v for k, v in inner.items()}
    return flat


def contest(challenger: Figures, champion: Figures) -> tuple[bool, str]:
    """Whether the challenger is no worse in validation, and why. A figure that a model lacks counts as 0."""
    names = [name for name in DECIDING if name in challenger or name in champion]
    if not names:
        return True, "there are no validation labels to compare models on"
    ours, theirs = (round(statistics.fmean(f.get(name, 0) for name in names), 6) for f in (challenger, champion))
    return ours >= theirs, f"its mean of {', '.join(names)} is {ours:.2f}, against the champion's {theirs:.2f}"


class Tracker:
    def __init__(self) -> None:
        # `mlflow run` hands its own run to every stage. Ours becomes that one's child, rather than writing into it.
        self.parent = os.environ.pop("MLFLOW_RUN_ID", None)
        os.environ.pop("MLFLOW_EXPERIMENT_ID", None)
        self.mlflow = import_mlflow()
        self.client = self.mlflow.MlflowClient()
        uri = self.mlflow.get_tracking_uri()
        if self.client.get_experiment_by_name(EXPERIMENT) is None:
            # Beside the database, whichever workspace happens to be the first to use it.
            beside = Path(uri.removeprefix("sqlite:///")).resolve().parent / "mlruns" / EXPERIMENT
            kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens its view for language models
            self.client.create_experiment(EXPERIMENT, beside.as_uri() if uri.startswith("sqlite:///") else None, kind)
        self.mlflow.set_experiment(EXPERIMENT)

    def register(self, trial: Trial, measure: Callable[[str], Figures]) -> Outcome:
        """`measure` gives a registered model's figures on this trial's validation data."""
        fingerprint = Manifest.read(trial.model).fingerprint
        key = hashlib.sha256(repr((fingerprint, trial.protocol_sha256, trial.parameters)).encode()).hexdigest()
        tags = {
            "weights_sha256": fingerprint,
            "data_sha256": trial.data_sha256,
            "protocol_sha256": trial.protocol_sha256,
        }
        known = self.client.search_model_versions(f"name = '{trial.name}' and tags.trial = '{key}'")
        number = known[0].version if known else self._record(trial, tags | {"trial": key})
        champion = self.client.get_registered_model(trial.name).aliases.get("champion")
        if champion is None or int(champion) == int(number):
            wins, reason = True, "it has no rival" if champion is None else "it already was"
        else:
            wins, reason = contest(trial.figures.get("val", {}), self._figures_of(trial, champion, measure))
        alias = "champion" if wins else "challenger"
        self.client.set_registered_model_alias(trial.name, alias, number)
        if str(champion) != str(number):
            self.client.set_model_version_tag(trial.name, number, "decision", f"{alias}: {reason}")
        return Outcome(int(number), alias, reason)

    def _figures_of(self, trial: Trial, number: str, measure: Callable[[str], Figures]) -> Figures:
        entry = self.client.get_model_version(trial.name, number)
        if entry.tags.get("protocol_sha256") != trial.protocol_sha256:
            return measure(f"models:/{trial.name}/{number}")
        metrics = self.client.get_run(entry.run_id).data.metrics
        return {name.removeprefix("val/"): value for name, value in metrics.items() if name.startswith("val/")}

    def _record(self, trial: Trial, tags: dict[str, str]) -> str:
        mlflow, now = self.mlflow, int(time.time() * 1000)
        parent = {"mlflow.parentRunId": self.parent} if self.parent else {}
        with mlflow.start_run(run_name=f"{trial.name}-{tags['weights_sha256'][:7]}", tags=tags | parent) as run:
            mlflow.log_params(trial.parameters)
            mlflow.log_metrics(flatten(trial.figures, "/"))
            points = [
                (f"loss/{name}", value, now, step) for name, curve in trial.curves.items() for step, value in curve
            ]
            self.client.log_batch(run.info.run_id, [mlflow.entities.Metric(*point) for point in points])
            mlflow.log_artifacts(str(trial.report))
            logged = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(Path(__file__).with_name("pyfunc_model.py")),
                artifacts={ARTIFACT.name: str(trial.model)},
                # Not popout itself: on PyPI that name is not ours. The package travels with the model instead.
                pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _needs()],
                code_paths=[str(Path(__file__).parents[1])],
            )
        return mlflow.register_model(logged.model_uri, trial.name, tags=tags).version


def _needs() -> list[str]:
    plain = [requirement for requirement in requires("popout") or [] if "extra ==" not in requirement]
    return ["mlflow", *(re.split(r"[^\w-]", requirement)[0] for requirement in plain)]
