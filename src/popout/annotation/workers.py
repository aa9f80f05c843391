"""Running a task on images: in this process, or on a Dask cluster."""

import threading
from collections.abc import Generator, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from popout.annotation.image_files import ImageFile
from popout.annotation.predict import BATCH, Outcome, PredictionTask, predict_batch
from popout.errors import InputError, ModelError, PopoutError
from popout.model import Model, load

CLUSTER_BATCH = 4
AHEAD = 256  # batches that the cluster holds at a time, so that memory stays flat
PATIENCE = 30  # seconds, for the scheduler and for its first worker

_loading = threading.Lock()


def in_process(task: PredictionTask, folder: Path, pictures: list[ImageFile]) -> Generator[Outcome, None, None]:
    model = load(folder, task.device)
    for batch in _batches(pictures, BATCH[model.device.type]):
        yield from predict_batch(model, task, batch)


def on_cluster(task: PredictionTask, scheduler: str, pictures: list[ImageFile]) -> Generator[Outcome, None, None]:
    """In any order. Workers read the images at the same paths, and write nothing."""
    try:
        import distributed
    except ImportError:
        raise PopoutError("--scheduler needs Dask; install popout with its `cluster` extra") from None
    try:
        client = distributed.Client(scheduler, timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"there is no Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, PATIENCE)
            # The result of a task, not scattered data: the scheduler can make it again if its worker dies.
            shared = client.submit(_Sealed(task), pure=False)
            batches = _batches(pictures, CLUSTER_BATCH)
            futures = (client.submit(_on_worker, shared, _Sealed(batch), pure=False) for batch in batches)
            running = distributed.as_completed(list(islice(futures, AHEAD)), loop=client.loop)
            for future in running:
                yield from future.result()
                running.update(list(islice(futures, 1)))
        except (distributed.KilledWorker, distributed.client.FutureCancelledError, TimeoutError) as error:
            raise PopoutError(
                f"the cluster at {scheduler} failed; the same command goes on from here: {error}"
            ) from None


class _Sealed:
    """Dask takes dataclasses among a task's arguments apart. It leaves this alone."""

    def __init__(self, value: PredictionTask | list[ImageFile]) -> None:
        self.value = value

    def __call__(self) -> PredictionTask | list[ImageFile]:
        return self.value


def _on_worker(task: PredictionTask, pictures: _Sealed) -> list[Outcome]:
    with _loading:
        model = _model(task.source, task.device, task.fingerprint)
    assert isinstance(pictures.value, list)
    return predict_batch(model, task, pictures.value)


@lru_cache(1)
def _model(source: str | None, device: str, fingerprint: str) -> Model:
    model = load(source, device)
    if model.manifest.fingerprint != fingerprint:
        raise ModelError(f"a worker has another model as {source or 'the bundled one'}; give all machines the same")
    return model


def _batches(pictures: list[ImageFile], size: int) -> Iterator[list[ImageFile]]:
    return (pictures[start : start + size] for start in range(0, len(pictures), size))
