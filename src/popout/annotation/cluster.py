"""Mapping a function over batches on a Dask cluster. `annotate` and `search` both run this way."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import torch

from popout.errors import InputError, ModelError, PopoutError
from popout.io.model_source import portable_folder
from popout.model import Model, load

MAX_PENDING = 256  # The cluster holds at most this many batches at a time, so that memory stays flat.
TIMEOUT = 30  # Seconds to wait for the scheduler, and for its first worker.


_loading = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    """A connection to a Dask cluster that has a worker."""

    client: Any

    def map[Task, Item, Outcome](
        self, work: Callable[[Task, list[Item]], list[Outcome]], task: Task, batches: Iterable[list[Item]]
    ) -> Generator[Outcome]:
        """Call `work(task, batch)` on the workers for each batch, and yield the outcomes in any order."""
        from distributed import as_completed

        # The task is shared as a result, not as scattered data, so the scheduler can make it again if its worker dies.
        shared = self.client.submit(_Sealed(task), pure=False)
        futures = (self.client.submit(_on_worker, work, shared, _Sealed(batch), pure=False) for batch in batches)
        running = as_completed(list(islice(futures, MAX_PENDING)), loop=self.client.loop)
        for future in running:
            yield from future.result()
            running.update(list(islice(futures, 1)))


@contextmanager
def connect(scheduler: str) -> Iterator[Cluster]:
    """Connect to the Dask scheduler at this address. The cluster's failures inside the block become popout's errors."""
    try:
        import distributed
    except ImportError:
        raise PopoutError("--scheduler needs Dask; install popout with its `cluster` extra") from None
    try:
        client = distributed.Client(scheduler, timeout=TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"there is no Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, TIMEOUT)
            yield Cluster(client)
        except (distributed.KilledWorker, distributed.client.FutureCancelledError, TimeoutError) as error:
            raise PopoutError(
                f"the cluster at {scheduler} failed; the same command goes on from here: {error}"
            ) from None


def kept_model(source: str, device: str, fingerprint: str) -> Model:
    """Return the model of this portable name, which the process keeps for the next call. It must have that hash."""
    with _loading:
        return _model(source, device, fingerprint)


def worker_device(device: str) -> str:
    """Return the device for this Dask worker. With "auto" or "cuda", a machine's workers take its GPUs in turn."""
    if device not in ("auto", "cuda") or (count := torch.cuda.device_count()) < 2:
        return device
    from distributed import get_worker

    return f"cuda:{_place_on_host(get_worker().address) % count}"


def batched[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield the items in lists of `size`. The last may be shorter."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


class _Sealed:
    """A wrapper for an argument of a Dask task. Dask takes dataclasses apart, but leaves this alone."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value


def _on_worker[Task, Item, Outcome](
    work: Callable[[Task, list[Item]], list[Outcome]], task: Task, batch: _Sealed
) -> list[Outcome]:
    return work(task, batch())


@cache
def _place_on_host(address: str) -> int:
    from distributed import get_client

    host = address.rpartition(":")[0]
    return sum(other.rpartition(":")[0] == host and other < address for other in get_client().nthreads())


@lru_cache(1)
def _model(source: str, device: str, fingerprint: str) -> Model:
    model = load(portable_folder(source), device)
    if model.manifest.fingerprint != fingerprint:
        raise ModelError(f"a worker has another model as {source}; give all machines the same")
    return model
