"""Reaching the MLflow model registry."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from types import ModuleType

from popout.errors import ModelError

DATABASE = "mlflow.db"  # MLflow's own default, so that a plain `mlflow ui` or `mlflow run .` shares it
ARTIFACT = Path("artifacts", "model")  # where a popout model lies inside a logged one


def import_mlflow() -> ModuleType:
    """MLflow, with its telemetry off."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    try:
        import mlflow
    except ImportError:
        raise ModelError("the model registry needs MLflow; install popout with its `pipeline` extra") from None
    return mlflow


def fetch(uri: str) -> Path:
    """A folder with the model at `models:/NAME@ALIAS` or `models:/NAME/VERSION`. It lasts until the program ends."""
    mlflow = import_mlflow()
    if not mlflow.is_tracking_uri_set() and not Path(DATABASE).is_file():  # or MLflow would make an empty one
        raise ModelError(f"{uri}: there is no {DATABASE} in this folder; run `dvc repro`, or set MLFLOW_TRACKING_URI")
    folder = tempfile.mkdtemp(prefix="popout-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder), ARTIFACT)
    except (mlflow.MlflowException, OSError) as error:
        raise ModelError(f"{uri} can't be loaded: {error}") from error
