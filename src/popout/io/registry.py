"""Reaching the MLflow model registry."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from types import ModuleType

from popout.errors import ModelError
from popout.io.manifest import ORIGIN_FILE

DATABASE = "mlflow.db"  # This is MLflow's default, so a plain `mlflow ui` or `mlflow run .` shares it.
ARTIFACT = Path("artifacts", "model")  # The place of a popout model's folder inside a logged MLflow model.


def import_mlflow() -> ModuleType:
    """Import MLflow with its telemetry off. Raises `ModelError` if it isn't installed."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # The default takes four minutes to report a typo.
    try:
        import mlflow
    except ImportError:
        raise ModelError("the model registry needs MLflow; install popout with its `pipeline` extra") from None
    return mlflow


def open_registry(wanted: str) -> ModuleType:
    """Return the MLflow module, after checking that there is a registry. `wanted` is the model that an error names."""
    mlflow = import_mlflow()
    if not mlflow.is_tracking_uri_set() and not Path(DATABASE).is_file():  # MLflow would create an empty one.
        raise ModelError(f"{wanted}: there is no {DATABASE} here; run `make register`, or set MLFLOW_TRACKING_URI")
    return mlflow


def temporary_model_folder() -> Path:
    """Make an empty folder that is deleted when the program ends."""
    folder = tempfile.mkdtemp(prefix="popout-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def fetch(uri: str) -> Path:
    """Download `models:/NAME@ALIAS` or `models:/NAME/VERSION`, and return its folder, which lasts until exit."""
    mlflow, folder = open_registry(uri), temporary_model_folder()
    version = uri.removeprefix("models:/")
    try:
        if "@" in version:  # The alias is resolved once, since it may move during the download.
            name, _, alias = version.rpartition("@")
            version = f"{name}/{mlflow.MlflowClient().get_model_version_by_alias(name, alias).version}"
        model = Path(mlflow.artifacts.download_artifacts(f"models:/{version}", dst_path=str(folder)), ARTIFACT)
        (model / ORIGIN_FILE).write_text(version, "utf-8")
    except (mlflow.MlflowException, OSError) as error:
        raise ModelError(f"{uri} can't be loaded: {error}") from error
    return model
