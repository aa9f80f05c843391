"""Talking to TorchServe: loading one version of a model beside another, and passing requests to the current one."""

import asyncio
import json
import secrets
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import aiohttp

from popout.backbones.weights import locate
from popout.config import SAM
from popout.errors import ModelError, PopoutError
from popout.io.classes import read_class_names
from popout.io.manifest import Manifest, version_name
from popout.serving.archives import build_archives, endpoints_of
from popout.serving.capacity import LARGE_SUFFIX, Capacity
from popout.serving.handler import JOB_HEADER
from popout.serving.lanes import Lane
from popout.serving.replies import Refusal, Reply
from popout.serving.run_folder import KEY_FILE
from popout.serving.torchserve import (
    CANCELLED,
    FAILURES,
    INFERENCE,
    MANAGEMENT,
    STORE,
    why_a_worker_died,
    why_it_stopped,
)
from popout.serving.validation import Job

START_SECONDS, RESPONSE_SECONDS = 180, 600
SECONDS_PER_VIEW = 0.6  # A larger budget than the default gets more than RESPONSE_SECONDS.
BATCH_DELAY = 5  # Milliseconds that a request waits for others to join its batch.
QUIET_SECONDS = 10  # A job shares the cores with the most jobs that have run at once in this time.
POLL_SECONDS = 0.1


@dataclass
class Version:
    """A model that TorchServe has loaded."""

    alias: str  # TorchServe's name for it.
    name: str  # The name that clients see.
    endpoints: list[str]
    classes: list[str]
    busy: int = 0  # Requests that TorchServe is working on.


class Backend:
    """A client of one TorchServe process, which listens on sockets in the folder `run`."""

    current: Version

    def __init__(self, process: subprocess.Popen[bytes], run: Path, logs: Path, capacity: Capacity) -> None:
        self._process, self._run, self._logs, self._capacity = process, run, logs, capacity
        self._timeout = max(RESPONSE_SECONDS, round(SECONDS_PER_VIEW * capacity.budget))
        self._sessions = {
            kind: aiohttp.ClientSession(
                "http://torchserve",
                connector=aiohttp.UnixConnector(str(run / socket), limit=0),
                timeout=aiohttp.ClientTimeout(self._timeout + 10),
            )
            for kind, socket in (("inference", INFERENCE), ("management", MANAGEMENT))
        }
        self._swapping, self._healthy, self._pinged = asyncio.Lock(), True, time.monotonic()
        self._most_busy, self._most_busy_at = 0, 0.0

    async def start(self, folder: Path, endpoints: list[str] | None) -> None:
        """Wait for TorchServe, and load the model in `folder`. `endpoints` limits what it serves."""
        deadline = time.monotonic() + START_SECONDS
        while not await self._connect():
            await self._pause(deadline)
        self.current = await self._load(folder)
        self.current.endpoints = endpoints or self.current.endpoints

    async def close(self) -> None:
        """Close the connections to TorchServe."""
        for session in self._sessions.values():
            await session.close()

    async def swap(self, folder: Path) -> None:
        """Switch to the model in `folder`.

        The old version serves until the new one is ready, and is unloaded once it has finished its requests.
        """
        async with self._swapping:
            old, manifest = self.current, await asyncio.to_thread(Manifest.read, folder)
            if lost := set(old.endpoints) - set(endpoints_of(manifest)):
                raise ModelError(f"that model can't answer {' or '.join(sorted(lost))}; start another server for it")
            self.current = await self._load(folder)
            while old.busy:
                await asyncio.sleep(POLL_SECONDS)
            await self._unload(old.alias)

    async def is_healthy(self) -> bool:
        """Return whether a worker is ready. Anyone may ask, so this asks TorchServe at most once a second."""
        if (now := time.monotonic()) - self._pinged > 1:
            self._pinged = now
            try:
                self._healthy = bool(await self._ready_workers(self.current.alias))
            except PopoutError:
                self._healthy = False
        return self._healthy

    async def predict(self, job: Job, lane: Lane) -> Reply:
        """Wait for a slot in `lane`, and return a worker's reply. Cancelling this tells the worker to stop."""
        await lane.slots.acquire()
        version, gone = self.current, self._run / CANCELLED / secrets.token_hex(8)
        version.busy += 1
        forwarding = asyncio.create_task(self._forward(version, job, lane, gone))
        try:
            return await asyncio.shield(forwarding)  # The slot stays taken until the worker has stopped.
        finally:
            if not forwarding.done():
                gone.touch()

    async def _forward(self, version: Version, job: Job, lane: Lane, gone: Path) -> Reply:
        if version.busy >= self._most_busy or time.monotonic() - self._most_busy_at > QUIET_SECONDS:
            self._most_busy, self._most_busy_at = version.busy, time.monotonic()
        threads = max(self._capacity.threads, self._capacity.cores // self._most_busy)
        allowed = {"budget": self._capacity.budget, "limit": lane.limit, "gone": str(gone), "threads": threads}
        try:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._sessions["inference"].post(
                    f"/predictions/{version.alias}{LARGE_SUFFIX * lane.large}",
                    data=aiohttp.BytesIOPayload(BytesIO(job.pack())),
                    headers={JOB_HEADER: json.dumps(allowed)},
                ) as response:
                    ours = {name: value for name, value in response.headers.items() if name.startswith("Popout-")}
                    if ours:  # Without them, the response is TorchServe's own, for a worker that died.
                        return Reply(response.status, response.content_type, await response.read(), ours)
            return Refusal("worker", "the worker that had this request stopped; send it again").reply()
        finally:
            version.busy -= 1
            lane.slots.release()
            gone.unlink(missing_ok=True)

    async def _ready_workers(self, alias: str) -> int:
        """TorchServe's own `/ping` says Healthy even if no worker is ready."""
        (described,) = await self._manage("GET", f"/models/{alias}")
        return sum(worker["status"] == "READY" for worker in described["workers"])

    async def _connect(self) -> bool:
        with suppress(OSError, ValueError, LookupError, aiohttp.ClientError, PopoutError):  # It isn't up yet.
            keys = json.loads((self._run / KEY_FILE).read_bytes())
            for kind, session in self._sessions.items():
                session.headers["Authorization"] = f"Bearer {keys[kind]['key']}"
            return await self._manage("GET", "/models") is not None
        return False

    def _pools(self, alias: str) -> dict[str, tuple[int, int]]:
        """Return the workers and the batch size of each model that TorchServe needs for one version."""
        capacity = self._capacity
        large = {alias + LARGE_SUFFIX: (capacity.large_workers, 1)} if capacity.large_workers else {}
        return {alias: (capacity.workers, capacity.batch)} | large

    async def _load(self, folder: Path) -> Version:
        alias = f"popout{secrets.token_hex(4)}"
        manifest = await asyncio.to_thread(self._pack, folder, alias)
        name, deadline = version_name(folder, manifest), time.monotonic() + START_SECONDS
        options = {"max_batch_delay": BATCH_DELAY, "response_timeout": self._timeout, "startup_timeout": START_SECONDS}
        try:
            for pool, (workers, batch) in self._pools(alias).items():
                await self._manage("POST", "/models", url=f"{pool}.mar", batch_size=batch, **options)
                # Waiting for the workers inside TorchServe would stall the requests to the old version.
                await self._manage("PUT", f"/models/{pool}", min_worker=workers, synchronous="false")
            for pool, (workers, _) in self._pools(alias).items():
                while await self._ready_workers(pool) < workers:
                    died, failure = why_a_worker_died(pool, self._logs), self._run / FAILURES / pool
                    if why := failure.read_text("utf-8") if failure.exists() else died and f"a worker died: {died}":
                        raise ModelError(f"{name} failed to load: {why}; see {self._logs}")
                    await self._pause(deadline)
        except PopoutError:
            await self._unload(alias)
            raise
        return Version(alias, name, endpoints_of(manifest), read_class_names(folder, manifest))

    def _pack(self, folder: Path, alias: str) -> Manifest:
        """Build the model's archive, and fetch its pretrained weights, since a worker never downloads."""
        manifest = Manifest.read(folder)
        for weights in filter(None, [manifest.encoder, SAM if manifest.config(folder).segmenter.enabled else None]):
            if not (link := self._run / weights.relative_path).exists():
                link.parent.mkdir(exist_ok=True)
                link.unlink(missing_ok=True)  # The file that an earlier link led to may be gone.
                link.symlink_to(locate(weights).resolve())
        build_archives(folder, self._run / STORE, list(self._pools(alias)))
        return manifest

    async def _unload(self, alias: str) -> None:
        for pool in self._pools(alias):
            with suppress(PopoutError):  # It may never have been loaded.
                await self._manage("DELETE", f"/models/{pool}")
            for file in (self._run / STORE / f"{pool}.mar", self._run / FAILURES / pool):
                file.unlink(missing_ok=True)

    async def _pause(self, deadline: float) -> None:
        if self._process.poll() is not None:
            raise PopoutError(why_it_stopped(self._process, self._logs))
        if time.monotonic() > deadline:
            raise PopoutError(f"the workers were not ready after {START_SECONDS} seconds; see {self._logs}")
        await asyncio.sleep(POLL_SECONDS)

    async def _manage(self, method: str, path: str, **query: Any) -> Any:
        try:
            async with self._sessions["management"].request(method, path, params=query) as response:
                if response.ok:
                    return await response.json()
                raise PopoutError(f"TorchServe refused {method} {path}: {await response.text()}; see {self._logs}")
        except aiohttp.ClientError, TimeoutError:
            raise PopoutError(f"TorchServe doesn't answer; see {self._logs}") from None
