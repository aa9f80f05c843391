"""Running a server: starting its parts in order, waiting until it is ready, and cleaning up afterwards."""

import asyncio
import json
import logging
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from aiohttp import web

from popout.errors import InputError
from popout.io.exemplars import load_concepts
from popout.io.manifest import Manifest
from popout.serving.archives import unpack_model
from popout.serving.backend import Backend
from popout.serving.capacity import Capacity
from popout.serving.front import Front
from popout.serving.replies import KEY_VARIABLE
from popout.serving.run_folder import run_folder, write_key_file
from popout.serving.swap import SOCKET, on_swap
from popout.serving.torchserve import CONCEPTS, torchserve
from popout.structures.concept import SUFFIX

MIN_KEY_LENGTH = 16  # Characters, on an address that others can reach.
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
) -> Iterator[Server]:
    """Serve `source` for as long as the block runs.

    `source` is a model's folder or, if `packed`, a folder of archives. `folder` gets the logs and sockets, and
    `concepts` holds the concepts that clients may name. Port 0 picks a free one.
    """
    folder, capacity, given = folder.resolve(), capacity or Capacity.of(), _given_key(host)
    key, names = given or secrets.token_urlsafe(24), list(load_concepts(concepts)) if concepts else []
    with ExitStack() as undo:
        listener, (run, logs) = undo.enter_context(_bind(host, port)), undo.enter_context(run_folder(folder))
        endpoints, model = (unpack_model(source, run / "model"), run / "model") if packed else (None, source)
        Manifest.read(model)
        if concepts:  # They are copied, so that a worker that starts next month finds the same ones.
            (run / CONCEPTS).mkdir()
            for name in names:
                shutil.copyfile(concepts / f"{name}{SUFFIX}", run / CONCEPTS / f"{name}{SUFFIX}")
        process = undo.enter_context(torchserve(run, logs, capacity))
        call = undo.enter_context(_event_loop())
        backend = call(_made(Backend, process, run, logs, capacity))
        undo.callback(lambda: call(backend.close()))
        call(backend.start(model, endpoints))
        front = Front(backend, key, names, capacity, logs)
        undo.callback(front.monitor.close)
        control = call(_listen(partial(on_swap, backend), partial(web.UnixSite, path=run / SOCKET), cancel=False))
        undo.callback(lambda: call(control.cleanup()))
        public = call(_listen(front.handle, partial(web.SockSite, sock=listener, backlog=1024), cancel=True))
        undo.callback(lambda: call(public.cleanup()))
        key_file = None if given else write_key_file(folder, json.dumps({"inference": {"key": key}}).encode())
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        yield Server(url, key, key_file, backend.current.name, backend.current.endpoints, logs, process)


def _given_key(host: str) -> str:
    """Return the user's own key, or "" if there is none. A `host` that others can reach must have one."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch("[!-~]*", key):
        raise InputError(f"{KEY_VARIABLE} may hold only ASCII letters, digits and punctuation")
    try:
        private = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        raise InputError(
            f"--host must be an IP address, such as 0.0.0.0 for all of this machine's, not {host!r}"
        ) from None
    if not private and len(key) < MIN_KEY_LENGTH:
        raise InputError(
            f"--host {host} needs {KEY_VARIABLE}, of {MIN_KEY_LENGTH} or more characters: try `openssl rand -hex 24`"
        )
    return key


def _bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"{host}:{port} can't be used ({error.strerror}); choose another --port or --host") from None


@contextmanager
def _event_loop() -> Iterator[Callable[[Coroutine[Any, Any, Any]], Any]]:
    """Run an event loop in another thread, and yield a function that runs a coroutine there and waits for it."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def call(work: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(work, loop)
        try:
            return future.result()
        finally:  # Ctrl-C ends the wait, and must end the work too.
            future.cancel()

    try:
        yield call
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _made(kind: type[Backend], *arguments: Any) -> Backend:
    """Construct the backend inside the event loop, as aiohttp's sessions require."""
    return kind(*arguments)


async def _listen(
    handle: Callable[[web.Request], Awaitable[web.Response]], site: Callable[[Any], web.BaseSite], cancel: bool
) -> web.AppRunner:
    """Start passing the requests that reach `site` to `handle`. With `cancel`, a request ends if its client leaves."""
    app, silent = web.Application(), logging.Logger("silent", logging.CRITICAL)  # aiohttp would log bad headers.
    app.router.add_route("*", "/{path:.*}", handle)
    options: dict[str, Any] = {"auto_decompress": False, "access_log": None, "logger": silent, "keepalive_timeout": 75}
    runner = web.AppRunner(app, handler_cancellation=cancel, shutdown_timeout=DRAIN_SECONDS / 2, **options)
    await runner.setup()
    await site(runner).start()
    return runner
