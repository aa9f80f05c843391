"""TorchServe's entry point. This file is copied into each archive, whose name is the endpoint's."""

import os
from http import HTTPStatus
from pathlib import Path
from typing import Any

from popout.files import write_whole

FAILURE_VARIABLE, CONCEPTS_VARIABLE = "POPOUT_FAILURE_FILE", "POPOUT_CONCEPTS"


class Handler:
    def initialize(self, context: Any) -> None:
        os.environ["HF_HUB_OFFLINE"] = "1"  # a worker never downloads
        try:
            from popout.concept import load_concepts
            from popout.model import load

            gpu = context.system_properties.get("gpu_id")
            self.model = load(context.system_properties["model_dir"], "cpu" if gpu is None else f"cuda:{gpu}")
            folder = os.environ.get(CONCEPTS_VARIABLE)
            self.concepts = load_concepts(Path(folder)) if folder and context.model_name != "proposals" else {}
        except Exception as error:  # TorchServe would only log it, and go on trying for minutes
            if file := os.environ.get(FAILURE_VARIABLE):
                write_whole(Path(file), f"{context.model_name} failed to load: {error}".encode(errors="replace"))
            raise

    def handle(self, batch: list[dict[str, bytearray]], context: Any) -> list[bytes]:
        from popout.serving.endpoints import answer

        bodies = []
        for i, fields in enumerate(batch):
            reply = answer(self.model, self.concepts, context.model_name, {k: bytes(v) for k, v in fields.items()})
            context.set_response_status(reply.status, HTTPStatus(reply.status).phrase, i)
            context.set_response_content_type(i, reply.content_type)
            bodies.append(reply.body)
        return bodies
