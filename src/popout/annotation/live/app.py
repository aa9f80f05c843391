"""`popout label`: opening a folder in the editor, and serving that until the user stops it."""

import os
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from popout.annotation.inputs import PathLike, choose_model, follow_moves
from popout.annotation.live.importing import load_labels
from popout.annotation.live.server import make_app
from popout.annotation.live.session import Session
from popout.annotation.live.workbench import Workbench
from popout.annotation.out_folder import claimed
from popout.annotation.outputs import checked_source
from popout.errors import InputError
from popout.io.terminal import print_error, printable

# Deleting a wrong box is about a third of the work of drawing a missed one, so a box is worth showing at these odds.
FIRST_THRESHOLD = 0.3
HOST = "127.0.0.1"


@contextmanager
def opened(
    folder: Path,
    out: Path,
    model: PathLike | None = None,
    every: str | None = None,
    labels: Path | None = None,
    finished: bool = False,
    on_error: Callable[[Exception], None] = print_error,
) -> Iterator[Session]:
    """Lock `out`, and give a session on the images or videos of `folder`, with the `labels` loaded if there are any."""
    source = checked_source(folder, out)
    with claimed(out, on_error) as out_folder:
        state = out_folder.state
        if state.folder is None and not state.formats:
            state.threshold = FIRST_THRESHOLD
        state.every = every or state.every
        follow_moves(out_folder, source)
        session = Session(out_folder, source, choose_model(out_folder, model), on_error)
        session.save()
        if labels:
            print(printable(load_labels(session, labels, finished)))
        out_folder.save()
        out_folder.keep_changes()
        try:
            yield session
        finally:
            session.save()


def listening(port: int) -> socket.socket:
    """Return a socket that listens on loopback. Port 0 is any free one."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"port {port} can't be used ({os.strerror(error.errno or 0)}); give another --port") from None


def serve(session: Session, listener: socket.socket, device: str, browser: bool) -> None:
    """Serve the editor until the user presses Ctrl-C."""
    port, token, bench = listener.getsockname()[1], secrets.token_hex(16), Workbench(session, device)
    config = uvicorn.Config(make_app(bench, port, token), log_level="warning", lifespan="off", proxy_headers=False)
    address = f"http://{HOST}:{port}/{token}/"
    print(f"Labelling {len(session.library.images)} images at {address}", flush=True)
    print(f"Every edit is saved in {printable(session.out.path)} at once. Press Ctrl-C to stop.", flush=True)
    if browser:  # Some browsers don't return until they are closed.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    bench.start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises the signal again after it has stopped.
    try:
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    finally:
        bench.close()
