"""TorchServe's entry point. This file is copied into each archive.

`popout serve` sends a request's fields end to end as the body, and says in a header which they are and for which
endpoint. Under a plain TorchServe they come as a form, and the model's name is the endpoint.
"""

import json
import os
from http import HTTPStatus
from io import BytesIO
from pathlib import Path
from typing import Any

from popout.structures.saving import write_atomically

FAILURES_VARIABLE, CONCEPTS_VARIABLE = "POPOUT_FAILURES", "POPOUT_CONCEPTS"
JOB_HEADER = "Popout-Job"


class Handler:
    """The object that TorchServe makes in each worker process."""

    def initialize(self, context: Any) -> None:
        """Load the model and try it on an image. A failure's reason is written where `popout serve` looks for it."""
        os.environ["HF_HUB_OFFLINE"] = "1"  # A worker never downloads.
        try:
            from PIL import Image

            from popout.io.exemplars import load_concepts
            from popout.model import load
            from popout.serving.endpoints import Endpoints

            gpu, folder = context.system_properties.get("gpu_id"), os.environ.get(CONCEPTS_VARIABLE)
            model = load(context.system_properties["model_dir"], "cpu" if gpu is None else f"cuda:{gpu}")
            self.endpoints = Endpoints(model, load_concepts(Path(folder)) if folder else {})
            # This trial keeps a model that can't predict from being called ready, and warms up the worker.
            scene = model.encode(image := Image.radial_gradient("L").resize((320, 240)))
            if model.manifest.top_down:
                model.find(scene, model.concept([image]))
            if model.manifest.bottom_up:
                model.discover(scene)
        except Exception as error:  # TorchServe would only log it, and go on trying for minutes.
            if failures := os.environ.get(FAILURES_VARIABLE):
                write_atomically(Path(failures, context.model_name), str(error).encode(errors="replace"))
            raise

    def handle(self, batch: list[dict[str, bytearray]], context: Any) -> list[bytes]:
        """Return the response body of each request in `batch`, and set its status and headers on `context`."""
        import torch

        asked = []
        for i, given in enumerate(batch):
            if FAILURES_VARIABLE in os.environ:  # Only `popout serve` can reach this worker.
                job, body = json.loads(context.get_request_header(i, JOB_HEADER)), BytesIO(given["body"])
                asked.append((job["endpoint"], {name: body.read(size) for name, size in job["sizes"].items()}))
                if job["threads"] != torch.get_num_threads():
                    torch.set_num_threads(job["threads"])
            else:
                asked.append((context.model_name, {name: bytes(value) for name, value in given.items()}))
        replies = self.endpoints.respond(asked)
        for i, reply in enumerate(replies):
            context.set_response_status(reply.status, HTTPStatus(reply.status).phrase, i)
            context.set_response_content_type(i, reply.content_type)
            for name, value in reply.headers.items():
                context.set_response_header(i, name, value)
        return [reply.body for reply in replies]
