"""Talking to TorchServe: loading one version of a model beside another, and passing requests to the current one."""

import asyncio
import json
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any

import aiohttp

from popout.backbones.weights import locate
from popout.config import SAM
from popout.errors import ModelError, PopoutError
from popout.io.manifest import Manifest, version_name
from popout.serving.archives import build_archives, endpoints_of
from popout.serving.capacity import Capacity
from popout.serving.handler import JOB_HEADER
from popout.serving.replies import Refusal, Reply
from popout.serving.run_folder import KEY_FILE
from popout.serving.torchserve import FAILURES, INFERENCE, MANAGEMENT, STORE
from popout.serving.validation import Fields

START_SECONDS, RESPONSE_SECONDS = 180, 600
BATCH_DELAY = 5  # Milliseconds that a request waits for others to join its batch.
QUIET_SECONDS = 10  # After this long with no concurrent requests, a request gets every core.
POLL_SECONDS = 0.05


@dataclass
class Version:
    """A model that TorchServe has loaded."""

    alias: str  # TorchServe's name for it.
    name: str  # The name that clients see.
    endpoints: list[str]
    busy: int = 0  # Requests that TorchServe is working on.


class Backend:
    """A client of one TorchServe process, which listens on sockets in the folder `run`."""

    current: Version

    def __init__(self, process: subprocess.Popen[bytes], run: Path, logs: Path, capacity: Capacity) -> None:
        self._process, self._run, self._logs, self._capacity = process, run, logs, capacity
        self._sessions = {
            kind: aiohttp.ClientSession(
                "http://torchserve",
                connector=aiohttp.UnixConnector(str(run / socket), limit=0),
                timeout=aiohttp.ClientTimeout(RESPONSE_SECONDS + 10),
            )
            for kind, socket in (("inference", INFERENCE), ("management", MANAGEMENT))
        }
        # One more than the workers can take, so that none idles while its next request is on the way.
        self._slots = asyncio.Semaphore(capacity.workers * capacity.batch + 1)
        self._swapping, self._numbers, self._last_overlap = asyncio.Lock(), count(1), -float("inf")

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

    async def swap(self, folder: Path) -> Version:
        """Switch to the model in `folder`, and return its version.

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
            return self.current

    async def ready_workers(self, version: Version) -> int:
        """Count a version's workers that are ready. TorchServe's own `/ping` says Healthy even if none is."""
        (described,) = await self._manage("GET", f"/models/{version.alias}")
        return sum(worker["status"] == "READY" for worker in described["workers"])

    async def predict(self, endpoint: str, fields: Fields) -> Reply:
        """Wait for a free worker, and return its reply to a validated request."""
        await self._slots.acquire()
        version = self.current
        version.busy += 1
        # A client that leaves frees its place in the queue, but not a worker that has begun.
        return await asyncio.shield(self._forward(version, endpoint, fields))

    async def _forward(self, version: Version, endpoint: str, fields: Fields) -> Reply:
        self._last_overlap = time.monotonic() if version.busy > 1 else self._last_overlap
        quiet = time.monotonic() - self._last_overlap > QUIET_SECONDS
        job = {
            "endpoint": endpoint,
            "sizes": {name: len(value) for name, value in fields.items()},
            "threads": self._capacity.cores if quiet else self._capacity.threads,
        }
        try:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._sessions["inference"].post(
                    f"/predictions/{version.alias}",
                    data=aiohttp.BytesIOPayload(BytesIO(b"".join(fields.values()))),
                    headers={JOB_HEADER: json.dumps(job)},
                ) as response:
                    ours = {name: value for name, value in response.headers.items() if name.startswith("Popout-")}
                    if ours:  # Without them, the response is TorchServe's own, for a worker that died.
                        return Reply(response.status, response.content_type, await response.read(), ours)
            return Refusal("worker", "the worker that had this request stopped; send it again").reply()
        finally:
            version.busy -= 1
            self._slots.release()

    async def _connect(self) -> bool:
        with suppress(OSError, ValueError, LookupError, aiohttp.ClientError, PopoutError):  # It isn't up yet.
            keys = json.loads((self._run / KEY_FILE).read_bytes())
            for kind, session in self._sessions.items():
                session.headers["Authorization"] = f"Bearer {keys[kind]['key']}"
            return await self._manage("GET", "/models") is not None
        return False

    async def _load(self, folder: Path) -> Version:
        alias, capacity = f"popout{next(self._numbers)}", self._capacity
        manifest = await asyncio.to_thread(self._pack, folder, alias)
        version = Version(alias, version_name(folder, manifest), endpoints_of(manifest))
        options = {"batch_size": capacity.batch, "max_batch_delay": BATCH_DELAY, "response_timeout": RESPONSE_SECONDS}
        deadline, failure = time.monotonic() + START_SECONDS, self._run / FAILURES / alias
        try:
            await self._manage("POST", "/models", url=f"{alias}.mar", startup_timeout=START_SECONDS, **options)
            # Waiting for the workers inside TorchServe would stall the requests to the old version.
            await self._manage("PUT", f"/models/{alias}", min_worker=capacity.workers, synchronous="false")
            while await self.ready_workers(version) < capacity.workers:
                if failure.exists():
                    raise ModelError(f"{version.name} failed to load: {failure.read_text('utf-8')}; see {self._logs}")
                await self._pause(deadline)
        except PopoutError:
            with suppress(PopoutError):
                await self._unload(alias)
            raise
        return version

    def _pack(self, folder: Path, alias: str) -> Manifest:
        """Build the model's archive, and fetch its pretrained weights, since a worker never downloads."""
        manifest = Manifest.read(folder)
        for weights in filter(None, [manifest.encoder, SAM if manifest.config(folder).segmenter.enabled else None]):
            if not (link := self._run / weights.relative_path).exists():
                link.parent.mkdir(exist_ok=True)
                link.unlink(missing_ok=True)  # The file that an earlier link led to may be gone.
                link.symlink_to(locate(weights).resolve())
        build_archives(folder, self._run / STORE, [alias])
        return manifest

    async def _unload(self, alias: str) -> None:
        try:
            await self._manage("DELETE", f"/models/{alias}")
        finally:
            for file in (self._run / STORE / f"{alias}.mar", self._run / FAILURES / alias):
                file.unlink(missing_ok=True)

    async def _pause(self, deadline: float) -> None:
        if self._process.poll() is not None:
            raise PopoutError(f"TorchServe stopped; see {self._logs}")
        if time.monotonic() > deadline:
            raise PopoutError(f"the workers were not ready after {START_SECONDS} seconds; see {self._logs}")
        await asyncio.sleep(POLL_SECONDS)

    async def _manage(self, method: str, path: str, **query: Any) -> Any:
        try:
            async with self._sessions["management"].request(method, path, params=query) as response:
                if response.ok:
                    return await response.json()
                raise PopoutError(f"TorchServe refused {method} {path}: {await response.text()}; see {self._logs}")
        except (aiohttp.ClientError, TimeoutError):
            raise PopoutError(f"TorchServe doesn't answer; see {self._logs}") from None
