"""Moving a running server to another model, over a socket that only the server's own user can reach."""

import asyncio
import json
import socket
from pathlib import Path

from popout.errors import InputError, ModelError, PopoutError
from popout.io.model_source import model_folder
from popout.serving.backend import Backend
from popout.serving.run_folder import RUN, shortened

SOCKET = "control"


def swap(source: str, folder: Path) -> str:
    """Move the server that runs in `folder` to the model `source`, and return the version that it now serves."""
    request = json.dumps(str(model_folder(source).resolve())).encode() + b"\n"
    try:
        with shortened(folder / RUN) as run, socket.socket(socket.AF_UNIX) as control:
            control.connect(str(run / SOCKET))
            control.sendall(request)
            error, version = json.loads(control.makefile().readline())
    except OSError, ValueError:
        raise InputError(f"no server of yours is running in {folder}; give its --port or --dir") from None
    if error:
        raise ModelError(f"{error}. The server answers with {version}.")
    return version


async def on_swap(backend: Backend, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Handle a swap inside the server. The request is the path of the new model's folder, as a line of JSON."""
    error: str | None = "popout failed on the swap"
    try:
        await backend.swap(Path(json.loads(await reader.readline())))
        error = None
    except (PopoutError, OSError) as failure:
        error = str(failure)
    finally:
        writer.write(json.dumps([error, backend.current.name]).encode() + b"\n")
        writer.close()
