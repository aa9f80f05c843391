"""One MLflow run and one registry version for each evaluated model."""

import os
import re
import time
from collections.abc import Callable
from importlib.metadata import requires, version
from pathlib import Path

from popout.errors import ModelError
from popout.evaluation.metrics import Metrics
from popout.io.manifest import Manifest
from popout.io.registry import ARTIFACT, import_mlflow
from popout.tracking.card import model_card
from popout.tracking.champion import DECIDING, Outcome, decide, merit
from popout.tracking.history import History, database_file
from popout.tracking.run import Run, flatten

EXPERIMENT = "popout"
REBUILDING = "rebuilding"  # a registered model's tag, until all of its history is back


class Tracker:
    def __init__(self) -> None:
        # `mlflow run` hands its own run to every stage. Ours becomes that one's child, rather than writing into it.
        self.parent = os.environ.pop("MLFLOW_RUN_ID", None)
        os.environ.pop("MLFLOW_EXPERIMENT_ID", None)
        self.mlflow = import_mlflow()
        uri = self.mlflow.get_tracking_uri()
        try:
            self.client, self.history = self.mlflow.MlflowClient(), History(uri)
            known = self.client.get_experiment_by_name(EXPERIMENT)
        except self.mlflow.MlflowException as error:
            raise ModelError(
                f"MLflow doesn't answer; check MLFLOW_TRACKING_URI, then run this again: {error}"
            ) from None
        if known is None:
            database = database_file(uri)  # files go beside it, whichever workspace happens to be the first to use it
            kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens its view for language models
            self.client.create_experiment(
                EXPERIMENT, database and (database.parent / "mlruns" / EXPERIMENT).as_uri(), kind
            )
        self.mlflow.set_experiment(EXPERIMENT)

    def register(self, trial: Run, model: Path, report: Path, measure: Callable[[str], Metrics]) -> Outcome:
        """`model` is a folder of that name, and `report` one of pictures and tables. See `decide` for `measure`."""
        self._rebuild()
        self.history.keep(trial, trial.key(Manifest.read(model).fingerprint), model, report)
        outcome = decide(self.client, trial, self._version(trial, model, report, self.parent), measure)
        self.history.note(self.client, trial.name)
        return outcome

    def _rebuild(self) -> None:
        """Bring back each name that the history has and the registry lacks, in order and with its aliases."""
        for name in self.history.names():
            found = self.client.search_registered_models(f"name = '{name}'")
            if found and REBUILDING not in found[0].tags:
                continue
            if not found:
                self.client.create_registered_model(name, {REBUILDING: "yes"})
            for kept in self.history.versions(name):
                number = self._version(kept.trial, kept.model, kept.report, None)
                for key, value in kept.tags.items():
                    self.client.set_model_version_tag(name, number, key, value)
                for alias in kept.aliases:
                    self.client.set_registered_model_alias(name, alias, number)
            self.client.delete_registered_model_tag(name, REBUILDING)

    def _version(self, trial: Run, model: Path, report: Path, parent: str | None) -> int:
        """The trial's number in the registry. It is recorded unless it is there already."""
        mlflow, weights = self.mlflow, Manifest.read(model).fingerprint
        key, tags = trial.key(weights), {"weights_sha256": weights, **trial.origin}
        if known := self.client.search_model_versions(f"name = '{trial.name}' and tags.trial = '{key}'"):
            return int(known[0].version)
        for cut_short in mlflow.search_runs(filter_string=f"tags.trial = '{key}'", output_format="list"):
            if cut_short.info.status == "RUNNING":
                self.client.set_terminated(cut_short.info.run_id, "KILLED")
        card, tags = model_card(trial, tags), tags | {"trial": key}
        family = {"mlflow.parentRunId": parent} if parent else {}
        with mlflow.start_run(run_name=trial.name, tags=tags | family, description=card) as run:
            self._describe(run.info.run_id, trial, report)
            mlflow.log_text(f"# {trial.name}\n\n{card}", "model_card.md")
            logged = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(Path(__file__).with_name("pyfunc_model.py")),
                artifacts={ARTIFACT.name: str(model)},
                # Not popout itself: on PyPI that name is not ours. The package travels with the model instead.
                pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _needs()],
                code_paths=[str(Path(__file__).parents[1])],
            )
            number = int(mlflow.register_model(logged.model_uri, trial.name, tags=tags).version)
            self.client.update_model_version(trial.name, number, card)
            # The version comes first, since the UI's tables cut names short.
            self.client.update_run(run.info.run_id, name=f"v{number} {trial.name.removeprefix('popout-')}")
        return number

    def _describe(self, run: str, trial: Run, report: Path) -> None:
        mlflow, now, val = self.mlflow, int(time.time() * 1000), trial.figures.get("val", {})
        deciding = [name for name in DECIDING if name in val]
        mlflow.log_params(trial.parameters)
        # The underscore puts the one figure that decides at the top of the UI's lists.
        mlflow.log_metrics(flatten(trial.figures, "/") | ({"_val_mean": merit(val, deciding)} if deciding else {}))
        points = [(f"loss/{name}", value, now, step) for name, curve in trial.curves.items() for step, value in curve]
        self.client.log_batch(run, [mlflow.entities.Metric(*point) for point in points])
        name, digest = trial.name.removeprefix("popout-").rpartition("-")[0], trial.origin["data_sha256"][:8]
        self.client.log_inputs(run, [mlflow.entities.DatasetInput(mlflow.entities.Dataset(name, digest, "code", "{}"))])
        mlflow.log_artifacts(str(report))


def _needs() -> list[str]:
    plain = [requirement for requirement in requires("popout") or [] if "extra ==" not in requirement]
    return ["mlflow", *(re.split(r"[^\w-]", requirement)[0] for requirement in plain)]
