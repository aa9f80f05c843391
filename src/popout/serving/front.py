"""What the server does with each HTTP request. TorchServe sees only those that have a key and valid fields.

TorchServe alone can't keep a lasting key, drops query strings, and meets some bad requests with a 500 or nothing.
"""

import asyncio
import time
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from popout.serving.backend import Backend
from popout.serving.bodies import fields_of, read_body
from popout.serving.capacity import HANDED_BACK, Capacity, trim_memory
from popout.serving.concepts import NamedConcepts
from popout.serving.lanes import Lane, lanes_of
from popout.serving.monitoring import Monitor
from popout.serving.replies import BUG, COST, GONE, MODEL, Refusal, Reply, model_header
from popout.serving.schemas import raw_field
from popout.serving.validation import Job, validate

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
TRIM_BYTES = 2**20  # After a larger request, the front gives back its memory.
NAME_RULE = "a name has up to 60 characters, with no slash or control character, no dot first and no space at an end"
NAME_PATTERN = r"^[^ ./\\\x00-\x1f]([^/\\\x00-\x1f]*[^ /\\\x00-\x1f])?$"


class Front:
    """The handlers of the routes that `api` lists. Their docstrings are part of `/openapi.json`."""

    def __init__(self, backend: Backend, named: NamedConcepts, capacity: Capacity, logs: Path) -> None:
        self._backend, self._named, self._lanes = backend, named, lanes_of(capacity)
        self.monitor = Monitor(logs, lambda: sum(lane.held for lane in self._lanes))

    async def predict(self, request: Request) -> Response:
        """Send a form, JSON with its files in base64, or the image alone with its options in the query string."""
        if (endpoint := request.scope["route"].name) not in self._backend.current.endpoints:
            raise HTTPException(404)
        return self._respond(request, await self._run(request, endpoint))

    async def list_concepts(self, request: Request) -> Response:
        """A trained model's classes are what `detect` finds when it is given no concepts."""
        listed: dict[str, object] = {"concepts": self._named.names(), "classes": self._backend.current.classes}
        return self._respond(request, Reply.of(200, listed))

    async def add_concept(
        self, request: Request, name: Annotated[str, fastapi.Path(max_length=60, pattern=NAME_PATTERN)]
    ) -> Response:
        """Send exemplars, or a saved concept as `file`. This needs the admin key."""
        if (reply := await self._run(request, "concepts")).status == 200:
            status = 200 if name in self._named.names() else 201
            self._named.put(name, reply.body)
            reply = Reply.of(status, {"name": name})
        return self._respond(request, reply)

    async def remove_concept(self, request: Request, name: str) -> Response:
        """This deletes the concept's file, and needs the admin key."""
        self._named.remove(name)
        return self._respond(request, Reply(204))

    async def ping(self) -> Response:
        """This needs no key."""
        healthy = await self._backend.is_healthy()
        reply = Reply.of(200 if healthy else 503, {"status": "Healthy" if healthy else "Unhealthy"})
        return Response(reply.body, reply.status, media_type=reply.content_type)

    async def metrics(self, request: Request) -> Response:
        """Only a client on the server's own machine gets them."""
        peer = request.scope["client"][0]
        if peer != request.scope["server"][0] and not ip_address(peer).is_loopback:
            raise HTTPException(404)
        self.monitor.model.info({"version": self._backend.current.name})
        return Response(generate_latest(self.monitor.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def failed(self, request: Request, error: Exception) -> Response:
        """Turn any exception into a refusal."""
        match error:
            case Refusal():
                reply = error.reply()
            case RequestValidationError():
                reply = Refusal("concept", NAME_RULE).reply()
            case HTTPException(status_code=405):
                allowed = "PUT, DELETE" if "name" in request.path_params else (error.headers or {})["Allow"]
                return self._respond(request, Refusal("method", f"this path takes {allowed}").reply(), Allow=allowed)
            case HTTPException():
                paths = ", ".join(f"/predictions/{name}" for name in self._backend.current.endpoints)
                reply = Refusal("endpoint", f"this server answers at {paths}; see /openapi.json").reply()
            case ClientDisconnect():
                reply = GONE
            case _:
                self.monitor.log.error("A request failed", exc_info=error)
                reply = BUG
        return self._respond(request, reply)

    async def _run(self, request: Request, endpoint: str) -> Reply:
        """Validate a request, and run its job in the quickest lane that admits its cost."""
        request.state.start = time.perf_counter()
        with self._lanes[0].place() as reserve:
            body = await read_body(request, reserve)
            job = await asyncio.to_thread(lambda: validate(endpoint, fields_of(request, body, raw_field(endpoint))))
            size, body = len(body), b""
            reply = await self._unless_gone(request, job, self._lanes[0])
        while reply.status == HANDED_BACK:
            lane = next(lane for lane in self._lanes if int(reply.headers[COST]) <= lane.limit)
            with lane.place() as reserve:
                reserve(size)
                reply = await self._unless_gone(request, job, lane)
        if size > TRIM_BYTES:
            asyncio.get_running_loop().call_later(1, trim_memory)  # By then the job has been freed.
        return reply

    async def _unless_gone(self, request: Request, job: Job, lane: Lane) -> Reply:
        """Once the body has been read, all that a request can still receive is its client's leaving."""
        work, leaving = asyncio.create_task(self._backend.predict(job, lane)), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
            return work.result() if work.done() else GONE
        finally:
            work.cancel()
            leaving.cancel()

    def _respond(self, request: Request, reply: Reply, **headers: str) -> Response:
        """Record a reply in the metrics and the log, and return it with the headers that clients may see."""
        now, endpoint = time.perf_counter(), getattr(request.scope.get("route"), "name", "other")
        self.monitor.observe(endpoint, reply, now - getattr(request.state, "start", now))
        headers |= model_header(self._backend.current.name) | HEADERS.get(reply.status, {})
        headers |= {name: reply.headers[name] for name in (MODEL, COST) if name in reply.headers}
        return Response(reply.body, reply.status, headers, reply.content_type)
