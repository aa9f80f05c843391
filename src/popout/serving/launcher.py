"""Running a server: starting its parts in order, waiting until it is ready, and cleaning up afterwards."""

import asyncio
import json
import logging
import os
import shlex
import socket
import subprocess
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import uvicorn
from anyio.from_thread import start_blocking_portal
from starlette.types import ASGIApp

from popout.errors import InputError
from popout.io.exemplars import load_concepts
from popout.io.manifest import Manifest
from popout.serving.access import Access
from popout.serving.api import application
from popout.serving.archives import unpack_model
from popout.serving.backend import Backend
from popout.serving.capacity import Capacity
from popout.serving.concepts import NamedConcepts
from popout.serving.front import Front
from popout.serving.replies import KEY_VARIABLE
from popout.serving.run_folder import ADDED_CONCEPTS, run_folder, write_key_file
from popout.serving.swap import SOCKET, on_swap
from popout.serving.torchserve import CONCEPTS, torchserve
from popout.structures.concept import SUFFIX

DRAIN_SECONDS = 8  # The time that requests get to finish at a stop. Docker waits 10 seconds.


@dataclass(frozen=True)
class Server:
    """A server that is ready for requests. `process` is TorchServe's."""

    url: str
    key: str = field(repr=False)
    key_file: Path | None  # None if the key is the user's own, which is never shown or stored.
    version: str
    endpoints: list[str]
    logs: Path
    process: subprocess.Popen[bytes]

    def introduction(self) -> str:
        """Return the text that tells the user where the server is, with a `curl` line to try."""
        more, endpoint = (
            ("", "proposals") if "proposals" in self.endpoints else ("-F exemplar_0=@like.jpg ", "localise")
        )
        header = (
            f'"Authorization: Bearer ${KEY_VARIABLE}"'
            if self.key_file is None
            else shlex.quote(f"Authorization: Bearer {self.key}")
        )
        return (
            f"Ready at {self.url}/predictions/ with {', '.join(self.endpoints)}, of the model {self.version}.\n"
            f"{f'The key is in {self.key_file}. ' if self.key_file else ''}"
            f"Logs are in {self.logs}. Ctrl-C stops the server. Try:\n\n"
            f"  curl -H {header} -F image=@photo.jpg {more}{self.url}/predictions/{endpoint}\n"
        )


@contextmanager
def serving(
    source: Path,
    folder: Path,
    port: int,
    concepts: Path | None = None,
    packed: bool = False,
    host: str = "127.0.0.1",
    capacity: Capacity | None = None,
    origins: Sequence[str] = (),
) -> Iterator[Server]:
    """Serve `source` for as long as the block runs.

    `source` is a model's folder or, if `packed`, a folder of archives. `folder` gets the logs and sockets, and
    `concepts` holds the concepts that clients may name. Port 0 picks a free one. Web pages at `origins` may call it.
    """
    folder, capacity, access = folder.resolve(), capacity or Capacity.of(), Access.of(host, origins)
    with ExitStack() as undo:
        listener, (run, logs) = undo.enter_context(_bind(host, port)), undo.enter_context(run_folder(folder))
        endpoints, model = (unpack_model(source, run / "model"), run / "model") if packed else (None, source)
        Manifest.read(model)
        named = _named_concepts(concepts, folder / ADDED_CONCEPTS, run / CONCEPTS, bool(access.admin_key))
        process = undo.enter_context(torchserve(run, logs, capacity))
        loop = undo.enter_context(start_blocking_portal())  # An event loop, in another thread.
        backend = loop.call(Backend, process, run, logs, capacity)
        undo.callback(loop.call, backend.close)
        loop.call(backend.start, model, endpoints)
        front = Front(backend, named, capacity, logs)
        undo.callback(front.monitor.close)
        control = loop.call(asyncio.start_unix_server, partial(on_swap, backend), run / SOCKET)
        undo.callback(loop.call, control.close)
        undo.enter_context(loop.wrap_async_context_manager(_listening(application(front, access), listener)))
        stored = json.dumps({"inference": {"key": access.key}}).encode()
        key_file = write_key_file(folder, stored) if access.generated else None
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        yield Server(url, access.key, key_file, backend.current.name, backend.current.endpoints, logs, process)


def _named_concepts(given: Path | None, default: Path, live: Path, changeable: bool) -> NamedConcepts:
    """Copy the stored concepts to `live`, so that a worker that starts next month finds the same ones."""
    stored = given or default
    if changeable:
        stored.mkdir(parents=True, exist_ok=True)
        if not os.access(stored, os.W_OK):
            raise InputError(f"concepts can't be added to {stored}, which is read-only; choose another --concepts")
    if (given and not changeable) or NamedConcepts(stored).names():
        for name, concept in load_concepts(stored).items():
            concept.save(live / f"{name}{SUFFIX}")
    return NamedConcepts(live, stored)


def _bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise InputError(f"{host}:{port} can't be used ({error.strerror}); choose another --port or --host") from None


@asynccontextmanager
async def _listening(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Pass the requests that reach `listener` to `app`, for as long as the block runs."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level=logging.CRITICAL,  # It would log what clients have sent.
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # Longer than that of the usual proxies, which would otherwise meet closed connections.
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    running = asyncio.create_task((server := uvicorn.Server(config)).serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await running
