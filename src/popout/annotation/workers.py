"""Running a prediction task on requests: in this process, or on a Dask cluster."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

from popout.annotation.predict import Outcome, PredictionTask, Request, predict_batch
from popout.backbones.precision import choose_device, choose_precision
from popout.errors import InputError, ModelError, PopoutError
from popout.io.model_source import portable_folder
from popout.model import Model, load

LOCAL_BATCH = {"cpu": 2, "cuda": 32}  # Images, by the type of device.
CLUSTER_BATCH = 4
MAX_PENDING = 256  # The cluster holds at most this many batches at a time, so that memory stays flat.
TIMEOUT = 30  # Seconds to wait for the scheduler, and for its first worker.

_loading = threading.Lock()


@dataclass(frozen=True)
class Workers:
    """Where a task runs."""

    precisions: list[str]  # Of the workers' arithmetic.
    predict: Callable[[list[Request]], Generator[Outcome, None, None]]  # It yields the images in any order.


def precision_on(device: str) -> str:
    """Return the name of the precision that this machine uses on `device`."""
    return str(choose_precision(choose_device(device)))


@contextmanager
def in_process(task: PredictionTask, folder: Path) -> Iterator[Workers]:
    """Run the task in this process. The model in `folder` is loaded only if there are images to predict."""
    loaded = cache(lambda: load(folder, task.device))

    def predict(requests: list[Request]) -> Generator[Outcome, None, None]:
        model = loaded()
        for batch in _batches(requests, LOCAL_BATCH[model.device.type]):
            yield from predict_batch(model, task, batch)

    yield Workers([precision_on(task.device)], predict)


@contextmanager
def on_cluster(task: PredictionTask, scheduler: str) -> Iterator[Workers]:
    """Run the task on the Dask cluster at `scheduler`. Workers read the images at the same paths, and write nothing."""
    try:
        import distributed
    except ImportError:
        raise PopoutError("--scheduler needs Dask; install popout with its `cluster` extra") from None
    try:
        client = distributed.Client(scheduler, timeout=TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"there is no Dask scheduler at {scheduler}: {error}") from None

    def predict(requests: list[Request]) -> Generator[Outcome, None, None]:
        # The task is shared as a result, not as scattered data, so the scheduler can make it again if its worker dies.
        shared = client.submit(_Sealed(task), pure=False)
        batches = _batches(requests, CLUSTER_BATCH)
        futures = (client.submit(_on_worker, shared, _Sealed(batch), pure=False) for batch in batches)
        running = distributed.as_completed(list(islice(futures, MAX_PENDING)), loop=client.loop)
        for future in running:
            yield from future.result()
            running.update(list(islice(futures, 1)))

    with client:
        try:
            client.wait_for_workers(1, TIMEOUT)
            yield Workers(sorted(set(client.run(precision_on, task.device).values())), predict)
        except (distributed.KilledWorker, distributed.client.FutureCancelledError, TimeoutError) as error:
            raise PopoutError(
                f"the cluster at {scheduler} failed; the same command goes on from here: {error}"
            ) from None


class _Sealed:
    """A wrapper for an argument of a Dask task. Dask takes dataclasses apart, but leaves this alone."""

    def __init__(self, value: PredictionTask | list[Request]) -> None:
        self.value = value

    def __call__(self) -> PredictionTask | list[Request]:
        return self.value


def _on_worker(task: PredictionTask, requests: _Sealed) -> list[Outcome]:
    with _loading:
        model = _model(task.source, task.device, task.fingerprint)
    assert isinstance(requests.value, list)
    return predict_batch(model, task, requests.value)


@lru_cache(1)
def _model(source: str, device: str, fingerprint: str) -> Model:
    model = load(portable_folder(source), device)
    if model.manifest.fingerprint != fingerprint:
        raise ModelError(f"a worker has another model as {source}; give all machines the same")
    return model


def _batches(requests: list[Request], size: int) -> Iterator[list[Request]]:
    return (requests[start : start + size] for start in range(0, len(requests), size))
