"""Reaching the MLflow model registry."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from types import ModuleType

from popout.errors import ModelError
from popout.io.manifest import ORIGIN_FILE

DATABASE = "mlflow.db"  # MLflow's own default, so that a plain `mlflow ui` or `mlflow run .` shares it
ARTIFACT = Path("artifacts", "model")  # where a popout model lies inside a logged one


def import_mlflow() -> ModuleType:
    """MLflow, with its telemetry off."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # its own 7 take four minutes to report a typo
    try:
        import mlflow
    except ImportError:
        raise ModelError("the model registry needs MLflow; install popout with its `pipeline` extra") from None
    return mlflow


def open_registry(wanted: str) -> ModuleType:
    """MLflow, if there is a registry to ask for `wanted`."""
    mlflow = import_mlflow()
    if not mlflow.is_tracking_uri_set() and not Path(DATABASE).is_file():  # or MLflow would make an empty one
        raise ModelError(f"{wanted}: there is no {DATABASE} here; run `make register`, or set MLFLOW_TRACKING_URI")
    return mlflow


def fetch(uri: str) -> Path:
    """A folder with the model at `models:/NAME@ALIAS` or `models:/NAME/VERSION`. It lasts until the program ends."""
    mlflow, folder = open_registry(uri), tempfile.mkdtemp(prefix="popout-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    version = uri.removeprefix("models:/")
    try:
        if "@" in version:  # once, since the alias may move meanwhile
            name, _, alias = version.rpartition("@")
            version = f"{name}/{mlflow.MlflowClient().get_model_version_by_alias(name, alias).version}"
        model = Path(mlflow.artifacts.download_artifacts(f"models:/{version}", dst_path=folder), ARTIFACT)
        (model / ORIGIN_FILE).write_text(version, "utf-8")
    except (mlflow.MlflowException, OSError) as error:
        raise ModelError(f"{uri} can't be loaded: {error}") from error
    return model
