"""Moving a running server to another model, over a socket that only the server's own user can reach."""

import asyncio
import os
from pathlib import Path

import aiohttp
from aiohttp import web

from popout.errors import InputError, ModelError, PopoutError
from popout.io.model_source import model_folder
from popout.serving.backend import Backend
from popout.serving.run_folder import RUN, shortened

SOCKET = "control"


def swap(source: str, folder: Path) -> str:
    """Move the server that runs in `folder` to the model `source`, and return the version that it now serves."""
    try:
        with shortened(folder / RUN) as run:
            return asyncio.run(_ask(run / SOCKET, model_folder(source).resolve()))
    except (FileNotFoundError, PermissionError, aiohttp.ClientError):
        raise InputError(f"no server of yours is running in {folder}; give its --port or --dir") from None


async def _ask(socket: Path, model: Path) -> str:
    session = aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(socket)), timeout=aiohttp.ClientTimeout())
    async with session, session.post("http://popout/", data=os.fsencode(model)) as response:
        if not response.ok:
            raise ModelError(await response.text())
        return await response.text()


async def on_swap(backend: Backend, request: web.Request) -> web.Response:
    """Handle a swap inside the server. The request's body is the path of the new model's folder."""
    try:
        return web.Response(text=(await backend.swap(Path(os.fsdecode(await request.read())))).name)
    except (PopoutError, OSError) as error:
        return web.Response(status=422, text=f"{error}. The server answers with {backend.current.name}.")
