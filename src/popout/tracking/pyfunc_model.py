"""A registered model as MLflow's own tools load it. It is logged as code, so that nothing is pickled."""

import json
from typing import Any

import mlflow

import popout


class PopoutModel(mlflow.pyfunc.PythonModel):
    """A popout model behind MLflow's `pyfunc` interface."""

    def load_context(self, context: Any) -> None:
        """Load the model from the logged artifacts."""
        self.model = popout.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: list[bytes], params: Any = None) -> list[str]:
        """Return `discover`'s result as JSON for each image file's bytes. For the other verbs, use `popout.load`."""
        return [json.dumps(self.model.discover(image).to_dict()) for image in model_input]


mlflow.models.set_model(PopoutModel())
