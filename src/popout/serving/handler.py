"""TorchServe's entry point. This file is copied into each archive, whose name is the endpoint's."""

import os
from http import HTTPStatus
from pathlib import Path
from typing import Any


class Handler:
    def initialize(self, context: Any) -> None:
        os.environ["HF_HUB_OFFLINE"] = "1"  # a worker never downloads
        from popout.concept import load_concepts
        from popout.model import load

        gpu = context.system_properties.get("gpu_id")
        self.model = load(context.system_properties["model_dir"], "cpu" if gpu is None else f"cuda:{gpu}")
        folder = os.environ.get("POPOUT_CONCEPTS")
        self.concepts = load_concepts(Path(folder)) if folder and context.model_name != "proposals" else {}

    def handle(self, batch: list[dict[str, bytearray]], context: Any) -> list[bytes]:
        from popout.serving.endpoints import answer

        bodies = []
        for i, fields in enumerate(batch):
            reply = answer(self.model, self.concepts, context.model_name, {k: bytes(v) for k, v in fields.items()})
            context.set_response_status(reply.status, HTTPStatus(reply.status).phrase, i)
            context.set_response_content_type(i, reply.content_type)
            bodies.append(reply.body)
        return bodies
