"""Recording one MLflow run and one registry version for each evaluated model."""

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
from popout.tracking.champion import DECIDING_WEIGHTS, Outcome, decide, mean_metric
from popout.tracking.history import KEY_TAG, History, database_file
from popout.tracking.run import Run, flatten

EXPERIMENT = "popout"
REBUILDING = "rebuilding"  # A registered model has this tag until all of its history is restored.


class Tracker:
    """A connection to MLflow's `popout` experiment, which is created if it is missing."""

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
            database = database_file(uri)  # Artifacts go beside it, whichever workspace uses it first.
            kind = {"mlflow.experimentKind": "custom_model_development"}  # Otherwise the UI opens its GenAI view.
            self.client.create_experiment(
                EXPERIMENT, database and (database.parent / "mlruns" / EXPERIMENT).as_uri(), kind
            )
        self.mlflow.set_experiment(EXPERIMENT)

    def register(
        self, run: Run, model: Path, report: Path, measure: Callable[[str], Metrics], warning: str = ""
    ) -> Outcome:
        """Record `run`, register its model, and decide whether that becomes the champion.

        `model` is the model's folder, and must be named "model". `report` is a folder of pictures and tables. See
        `decide` for `measure` and `warning`.
        """
        self.restore()
        self.history.save_run(run, run.key(Manifest.read(model).fingerprint), model, report)
        outcome = decide(self.client, run, self._version(run, model, report, self.parent), measure, warning)
        self.history.save_versions(self.client, run.name)
        return outcome

    def restore(self) -> None:
        """Bring back each name that the history has and the registry lacks, in order and with its aliases."""
        for name in self.history.names():
            found = self.client.search_registered_models(f"name = '{name}'")
            if found and REBUILDING not in found[0].tags:
                continue
            if not found:
                self.client.create_registered_model(name, {REBUILDING: "yes"})
            for stored in self.history.versions(name):
                number = self._version(stored.run, stored.model, stored.report, None)
                for key, value in stored.tags.items():
                    self.client.set_model_version_tag(name, number, key, value)
                for alias in stored.aliases:
                    self.client.set_registered_model_alias(name, alias, number)
            self.client.delete_registered_model_tag(name, REBUILDING)

    def _version(self, run: Run, model: Path, report: Path, parent: str | None) -> int:
        """Return the run's version number in the registry, recording it first if it isn't there."""
        mlflow, weights = self.mlflow, Manifest.read(model).fingerprint
        key, tags = run.key(weights), {"weights_sha256": weights, **run.origin}
        if known := self.client.search_model_versions(f"name = '{run.name}' and tags.{KEY_TAG} = '{key}'"):
            return int(known[0].version)
        for cut_short in mlflow.search_runs(filter_string=f"tags.{KEY_TAG} = '{key}'", output_format="list"):
            if cut_short.info.status == "RUNNING":
                self.client.set_terminated(cut_short.info.run_id, "KILLED")
        card, tags = model_card(run, tags), tags | {KEY_TAG: key}
        family = {"mlflow.parentRunId": parent} if parent else {}
        with mlflow.start_run(run_name=run.name, tags=tags | family, description=card) as active:
            self._describe(active.info.run_id, run, report)
            mlflow.log_text(f"# {run.name}\n\n{card}", "model_card.md")
            logged = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(Path(__file__).with_name("pyfunc_model.py")),
                artifacts={ARTIFACT.name: str(model)},
                # popout is not on PyPI, so its source is logged with the model and is not a requirement.
                pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _dependencies()],
                code_paths=[str(Path(__file__).parents[1])],
            )
            number = int(mlflow.register_model(logged.model_uri, run.name, tags=tags).version)
            self.client.update_model_version(run.name, number, card)
            # The version comes first, since the UI's tables cut names short.
            self.client.update_run(active.info.run_id, name=f"v{number} {run.name.removeprefix('popout-')}")
        return number

    def _describe(self, run_id: str, run: Run, report: Path) -> None:
        mlflow, now, val = self.mlflow, int(time.time() * 1000), run.metrics.get("val", {})
        deciding = [name for name in DECIDING_WEIGHTS if name in val]
        mlflow.log_params(run.parameters)
        # The underscore puts the one metric that decides at the top of the UI's lists.
        mlflow.log_metrics(flatten(run.metrics, "/") | ({"_val_mean": mean_metric(val, deciding)} if deciding else {}))
        points = [(f"loss/{name}", value, now, step) for name, curve in run.curves.items() for step, value in curve]
        self.client.log_batch(run_id, [mlflow.entities.Metric(*point) for point in points])
        name, digest = run.name.removeprefix("popout-").rpartition("-")[0], run.origin["data_sha256"][:8]
        self.client.log_inputs(
            run_id, [mlflow.entities.DatasetInput(mlflow.entities.Dataset(name, digest, "code", "{}"))]
        )
        mlflow.log_artifacts(str(report))


def _dependencies() -> list[str]:
    plain = [requirement for requirement in requires("popout") or [] if "extra ==" not in requirement]
    return ["mlflow", *(re.split(r"[^\w-]", requirement)[0] for requirement in plain)]
