"""Running a prediction task on requests: in this process, or on a Dask cluster."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from popout.annotation.cluster import batched, connect, kept_model, worker_device
from popout.annotation.predict import Outcome, PredictionTask, Request, predict_batch
from popout.backbones.precision import choose_device, choose_precision
from popout.model import load

LOCAL_BATCH = {"cpu": 2, "cuda": 32}  # Images, by the type of device.
CLUSTER_BATCH = 4


@dataclass(frozen=True)
class Workers:
    """Where a task runs."""

    precisions: list[str]  # Of the workers' arithmetic.
    predict: Callable[[list[Request]], Generator[Outcome]]  # It yields the images in any order.


def precision_on(device: str) -> str:
    """Return the name of the precision that this machine uses on `device`."""
    return str(choose_precision(choose_device(device)))


@contextmanager
def in_process(task: PredictionTask, folder: Path) -> Iterator[Workers]:
    """Run the task in this process. The model in `folder` is loaded only if there are images to predict."""
    loaded = cache(lambda: load(folder, task.device))

    def predict(requests: list[Request]) -> Generator[Outcome]:
        model = loaded()
        for batch in batched(requests, LOCAL_BATCH[model.device.type]):
            yield from predict_batch(model, task, batch)

    yield Workers([precision_on(task.device)], predict)


@contextmanager
def on_cluster(task: PredictionTask, scheduler: str) -> Iterator[Workers]:
    """Run the task on the Dask cluster at `scheduler`. Workers read the images at the same paths, and write nothing."""
    with connect(scheduler) as cluster:
        yield Workers(
            sorted(set(cluster.client.run(precision_on, task.device).values())),
            lambda requests: cluster.map(_on_worker, task, batched(requests, CLUSTER_BATCH)),
        )


def _on_worker(task: PredictionTask, requests: list[Request]) -> list[Outcome]:
    return predict_batch(kept_model(task.source, worker_device(task.device), task.fingerprint), task, requests)
