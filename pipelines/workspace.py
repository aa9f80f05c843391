"""Running the pipeline in a folder of its own, so that the checkout's lock file and outputs stay as they are."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from popout.io.registry import DATABASE

CHECKOUT = Path(__file__).resolve().parents[1]
COPIED = ("src", "pipelines", "dvc.yaml", ".dvcignore", "MLproject")


def prepare(workspace: Path, changes: dict[str, Any]) -> None:
    """Copy the pipeline to `workspace`, with `changes` to its parameters. Earlier outputs stay, for DVC to reuse."""
    for folder in (".dvc", "data/corpus", "data/domains", "data/benchmarks"):
        (workspace / folder).mkdir(parents=True, exist_ok=True)
    for name in COPIED:
        if (CHECKOUT / name).is_dir():
            shutil.rmtree(workspace / name, ignore_errors=True)
            shutil.copytree(CHECKOUT / name, workspace / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(CHECKOUT / name, workspace / name)
    (workspace / ".dvc/config").write_text("[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n")
    (workspace / "params.yaml").write_text(changed_parameters(changes))


def changed_parameters(changes: dict[str, Any]) -> str:
    """Return the checkout's params.yaml, with `changes` to its values or to those of its sections."""
    parameters = yaml.safe_load((CHECKOUT / "params.yaml").read_bytes())
    for name, value in changes.items():
        parameters[name] = parameters[name] | value if isinstance(value, dict) else value
    return yaml.safe_dump(parameters, sort_keys=False)


def environment(workspace: Path, tracking: Path = CHECKOUT) -> dict[str, str]:
    """Return the variables with which stages run this Python on the workspace's copy of the code.

    They record in the MLflow database in the folder `tracking`, unless MLFLOW_TRACKING_URI names another.
    """
    return {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tracking / DATABASE}",
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(workspace.resolve() / "src"),
    }


def reproduce(workspace: Path, changes: dict[str, Any]) -> None:
    """Run the whole pipeline in `workspace`, with `changes` to its parameters, and exit if it fails."""
    prepare(workspace, changes)
    if subprocess.run(["dvc", "repro"], cwd=workspace, env=environment(workspace)).returncode:
        sys.exit(f"the pipeline failed in {workspace}")
