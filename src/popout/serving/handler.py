"""TorchServe's entry point. This file is copied into each archive.

`popout serve` sends a job that it has validated, and says in a header what the job may use. Under a plain TorchServe
a request comes as a form, which is validated here, and the model's name is the endpoint.
"""

import gc
import json
import os
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from popout.serving.capacity import LARGE_NICENESS, LARGE_SUFFIX, MEDIUM_COST, SMALL_COST, trim_memory
from popout.serving.replies import Refusal, Reply
from popout.structures.saving import write_atomically

FAILURES_VARIABLE, CONCEPTS_VARIABLE, GPUS_VARIABLE = "POPOUT_FAILURES", "POPOUT_CONCEPTS", "POPOUT_GPUS"
JOB_HEADER = "Popout-Job"
TRIM_BYTES = 8 * 2**20  # Giving back memory slows the next job, so a worker doesn't after an ordinary photograph.


class Handler:
    """The object that TorchServe makes in each worker process."""

    def initialize(self, context: Any) -> None:
        """Load the model and try it on an image. A failure's reason is written where `popout serve` looks for it."""
        os.environ["HF_HUB_OFFLINE"] = "1"  # A worker never downloads.
        if GPUS_VARIABLE in os.environ:  # TorchServe was given their numbers, since it can't read a UUID.
            os.environ["CUDA_VISIBLE_DEVICES"] = os.environ[GPUS_VARIABLE]
        try:
            from PIL import Image

            from popout.model import load
            from popout.serving.concepts import NamedConcepts
            from popout.serving.endpoints import Endpoints

            gpu, folder = context.system_properties.get("gpu_id"), os.environ.get(CONCEPTS_VARIABLE)
            model = load(context.system_properties["model_dir"], "cpu" if gpu is None else f"cuda:{gpu}")
            self.endpoints = Endpoints(model, NamedConcepts(Path(folder) if folder else None))
            # This trial keeps a model that can't predict from being called ready, and warms up the worker.
            scene = model.encode(image := Image.radial_gradient("L").resize((320, 240)))
            if model.classes:
                model.detect(scene)
            elif model.manifest.top_down:
                model.find(scene, model.concept([image]))
            if model.manifest.bottom_up:
                model.discover(scene)
        except Exception as error:  # TorchServe would only log it, and go on trying for minutes.
            if failures := os.environ.get(FAILURES_VARIABLE):
                write_atomically(
                    Path(failures, context.model_name), (str(error) or repr(error)).encode(errors="replace")
                )
            raise
        gc.freeze()  # Later collections are then quick.
        if context.model_name.endswith(LARGE_SUFFIX):  # Only now, so that it starts as quickly as the others.
            niceness = os.nice(0) + LARGE_NICENESS
            for thread in list(Path("/proc/self/task").glob("*")) or [Path("0")]:  # On Linux, each has its own.
                with suppress(ProcessLookupError):
                    os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)

    def handle(self, batch: list[dict[str, bytearray]], context: Any) -> list[bytes]:
        """Return the response body of each request in `batch`, and set its status and headers on `context`."""
        replies, tasks = dict[int, Reply](), {}
        for i, given in enumerate(batch):
            try:
                tasks[i] = _task(given, context, i)
            except Refusal as refusal:
                replies[i] = refusal.reply()
        replies.update(zip(tasks, self.endpoints.respond(list(tasks.values())), strict=True))
        for i, reply in replies.items():
            phrase = HTTPStatus(reply.status).phrase if reply.status != 499 else "Client Closed Request"
            context.set_response_status(reply.status, phrase, i)
            context.set_response_content_type(i, reply.content_type or "text/plain")
            for name, value in reply.headers.items():
                context.set_response_header(i, name, value)
        cost = max((task.meter.spent for task in tasks.values()), default=0)
        if cost > SMALL_COST or any(sum(map(len, task.job.files.values())) > TRIM_BYTES for task in tasks.values()):
            tasks.clear()
            _give_back_memory(on_gpu=cost > MEDIUM_COST)
        return [replies[i].body for i in range(len(batch))]


def _task(given: dict[str, Any], context: Any, index: int) -> Any:
    import torch

    from popout.serving.cost import Meter
    from popout.serving.endpoints import Task
    from popout.serving.validation import Job, validate

    if FAILURES_VARIABLE not in os.environ:
        return Task(validate(context.model_name, [(name, bytes(value)) for name, value in given.items()]))
    allowed = json.loads(context.get_request_header(index, JOB_HEADER))  # Only `popout serve` can reach this worker.
    if (threads := allowed.pop("threads")) != torch.get_num_threads():
        torch.set_num_threads(threads)
    job = Job.unpack(given["body"])
    given["body"].clear()  # TorchServe would keep it until the next request.
    return Task(job, Meter(**allowed))


def _give_back_memory(on_gpu: bool) -> None:
    import torch

    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
    trim_memory()
