"""The one port that clients reach. It checks each request's key and fields before TorchServe sees it.

TorchServe alone can't keep a lasting key, hides repeated fields, and meets some bad requests with a 500 or nothing.
"""

import asyncio
import hmac
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from popout.errors import PopoutError
from popout.io.limits import MAX_REQUEST_BYTES
from popout.serving.backend import Backend
from popout.serving.capacity import Capacity
from popout.serving.forms import read_form
from popout.serving.monitoring import Monitor
from popout.serving.replies import BUG, MODEL, Refusal, Reply, model_header
from popout.serving.validation import check_request

MAX_HELD_BYTES = 8 * MAX_REQUEST_BYTES  # The memory that all requests in hand may take together.


class Front:
    """The public HTTP interface, which passes valid requests on to `backend`. `concepts` are the names it knows."""

    def __init__(self, backend: Backend, key: str, concepts: Collection[str], capacity: Capacity, logs: Path) -> None:
        self._backend, self._key, self._concepts = backend, key.encode(), concepts
        self._max_held, self._held, self._bytes = capacity.queue + capacity.workers * capacity.batch, 0, 0
        self._healthy, self._pinged = True, time.monotonic()
        self.monitor = Monitor(logs, lambda: self._held)

    async def handle(self, request: web.Request) -> web.Response:
        """Respond to any HTTP request, and record it in the metrics and the log."""
        start, endpoint = time.perf_counter(), request.path.removeprefix("/predictions/")
        endpoint = endpoint if endpoint in self._backend.current.endpoints else "other"
        try:
            if request.path == "/ping":
                return await self._ping()
            self._check_key(request)
            if request.path == "/metrics" and _is_local(request):
                self.monitor.model.info({"version": self._backend.current.name})
                metrics = generate_latest(self.monitor.registry)
                return web.Response(body=metrics, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
            reply = await self._predict(request, endpoint)
        except Refusal as refusal:
            reply = refusal.reply()
        except Exception:
            self.monitor.log.exception("A request failed")
            reply = BUG
        self.monitor.observe(endpoint, reply, time.perf_counter() - start)
        headers = {MODEL: reply.headers[MODEL]} if MODEL in reply.headers else model_header(self._backend.current.name)
        headers |= {503: {"Retry-After": "1"}, 405: {"Allow": "POST"}}.get(reply.status, {})
        return web.Response(status=reply.status, body=reply.body, content_type=reply.content_type, headers=headers)

    async def _ping(self) -> web.Response:
        """Report whether a worker is ready. This needs no key, so it asks TorchServe at most once a second."""
        if (now := time.monotonic()) - self._pinged > 1:
            self._pinged = now
            try:
                self._healthy = bool(await self._backend.ready_workers(self._backend.current))
            except PopoutError:
                self._healthy = False
        return web.json_response(
            {"status": "Healthy" if self._healthy else "Unhealthy"}, status=200 if self._healthy else 503
        )

    def _check_key(self, request: web.Request) -> None:
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(key.strip().encode(errors="replace"), self._key):
            raise Refusal("key", "the key is missing or wrong; send the header `Authorization: Bearer KEY`")

    async def _predict(self, request: web.Request, endpoint: str) -> Reply:
        if endpoint == "other":
            paths = ", ".join(f"/predictions/{name}" for name in self._backend.current.endpoints)
            raise Refusal("endpoint", f"this server answers at {paths}")
        if request.method not in ("POST", "PUT"):
            raise Refusal("method", "send a POST, as with curl -F image=@photo.jpg")
        with self._admitted() as reserve:
            fields = await read_form(request, reserve)
            await asyncio.to_thread(check_request, endpoint, fields, self._concepts)
            return await self._backend.predict(endpoint, fields)

    @contextmanager
    def _admitted(self) -> Iterator[Callable[[int], None]]:
        """Hold a place in the queue, and yield a function that reserves memory for the request's bytes."""
        reserved, full = 0, "the server's queue is full; send this again in a moment"
        if self._held >= self._max_held:
            raise Refusal("overload", full)

        def reserve(size: int) -> None:
            nonlocal reserved
            if self._bytes + size > MAX_HELD_BYTES:
                raise Refusal("overload", full)
            reserved, self._bytes = reserved + size, self._bytes + size

        self._held += 1
        try:
            yield reserve
        finally:
            self._held, self._bytes = self._held - 1, self._bytes - reserved


def _is_local(request: web.Request) -> bool:
    own, peer = request.get_extra_info("sockname"), request.remote
    return bool(own and peer and (peer == own[0] or ip_address(peer).is_loopback))
