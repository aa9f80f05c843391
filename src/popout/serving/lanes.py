"""The three queues of requests, which keep small ones from waiting behind large ones."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from popout.io.limits import MAX_REQUEST_BYTES
from popout.serving.capacity import MEDIUM_COST, SMALL_COST, Capacity
from popout.serving.replies import Refusal

MAX_HELD_BYTES = 8 * MAX_REQUEST_BYTES  # The memory that the requests of one lane may take together.


@dataclass
class Lane:
    """A queue of jobs that cost up to `limit` views."""

    limit: int
    slots: asyncio.Semaphore  # A job holds one while TorchServe has it.
    places: int  # Requests that may be arriving, waiting or running.
    large: bool = False  # Whether it has workers of its own.
    held: int = 0
    held_bytes: int = 0

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """Hold a place in the queue, and yield a function that reserves memory for the request's bytes."""
        reserved = 0

        def reserve(size: int) -> None:
            nonlocal reserved
            if self.held > self.places or self.held_bytes + size > MAX_HELD_BYTES:
                raise Refusal("overload", "the server's queue is full; send this again in a moment")
            reserved, self.held_bytes = reserved + size, self.held_bytes + size

        self.held += 1
        try:
            reserve(0)
            yield reserve
        finally:
            self.held, self.held_bytes = self.held - 1, self.held_bytes - reserved


def lanes_of(capacity: Capacity) -> list[Lane]:
    """Return the lanes, quickest first. Medium jobs may take half of the workers that small ones use."""
    small, medium, large = capacity.workers * capacity.batch, max(1, capacity.workers // 2), capacity.large_workers
    return [
        # It has one slot more than the workers can take, so that none idles while its next job is on the way.
        Lane(SMALL_COST, asyncio.Semaphore(small + 1), capacity.queue + small),
        Lane(MEDIUM_COST if large else capacity.budget, asyncio.Semaphore(medium), capacity.queue + medium),
        Lane(capacity.budget, asyncio.Semaphore(large), capacity.queue + large, large=True),
    ]
