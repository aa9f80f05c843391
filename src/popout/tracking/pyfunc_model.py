"""A registered model as MLflow's own tools load it. It is logged as code, so that nothing is pickled."""

import json
from typing import Any

import mlflow

import popout


class PopoutModel(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        self.model = popout.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: list[bytes], params: Any = None) -> list[str]:
        """`discover` on each image file's bytes, as JSON. `popout.load("models:/...")` gives the other verbs."""
        return [json.dumps(self.model.discover(image).to_dict()) for image in model_input]


mlflow.models.set_model(PopoutModel())
