"""The commands that run a model in production."""

import importlib.util
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from popout.errors import InputError, PopoutError
from popout.io.terminal import printable
from popout.serving.capacity import QUEUE, Capacity

Folder = Annotated[
    Path | None, Option("--dir", metavar="DIR", help="The server's logs and sockets; by default under ~/.local/state.")
]
MODEL_HELP = "A folder, models:/NAME@ALIAS, models:/NAME/VERSION or `paper`."


def serve(
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    host: Annotated[str, Option(help="An address that others can reach needs POPOUT_API_KEY.")] = "127.0.0.1",
    folder: Folder = None,
    concepts: Annotated[Path | None, Option(metavar="DIR", help="Saved concepts, to ask for by name.")] = None,
    source: Annotated[str | None, Option("--model", metavar="MODEL", help=MODEL_HELP)] = None,
    archives: Annotated[Path | None, Option(metavar="DIR", help="Ready-made archives, in place of --model.")] = None,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    workers: Annotated[int | None, Option(min=1, max=256, help="By default, to suit the cores or GPUs.")] = None,
    batch: Annotated[int | None, Option(min=1, max=128, help="Requests at a time: 16 on a GPU, else 1.")] = None,
    queue: Annotated[int, Option(min=0, help="Requests that may wait; more get a 503.")] = QUEUE,
) -> None:
    """Answer over HTTP, with TorchServe, until Ctrl-C."""
    _need_extra()
    from popout.io.model_source import model_folder
    from popout.serving.launcher import serving
    from popout.serving.run_folder import default_folder

    if source and archives:
        raise InputError("give --model or --archives, not both")
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:  # nohup keeps its meaning
            signal.signal(ending, signal.default_int_handler)
    capacity, folder = Capacity.of(device, workers, batch, queue), folder or default_folder(port)
    print("Starting TorchServe...", file=sys.stderr)
    with (
        suppress(KeyboardInterrupt),
        serving(archives or model_folder(source), folder, port, concepts, bool(archives), host, capacity) as server,
    ):
        print(server.introduction(), flush=True)
        raise PopoutError(f"TorchServe stopped with status {server.process.wait()}; see {server.folder / 'logs'}")


def swap(
    source: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)],
    port: Annotated[int, Option(help="The server's, if it has no --dir.")] = 8080,
    folder: Folder = None,
) -> None:
    """Move a running server to another model, with no failed request."""
    _need_extra()
    from popout.serving import swap
    from popout.serving.run_folder import default_folder

    print(f"The server now answers with {printable(swap.swap(source, folder or default_folder(port)))}")


def rollback(
    name: Annotated[str, Argument(metavar="NAME", help="As registered: popout-DATASET-METHOD.", show_default=False)],
    to: Annotated[int | None, Option(metavar="VERSION", help="By default, the previous champion.")] = None,
    serving: Annotated[bool, Option("--swap", help="Also move the server at --port or --dir to it.")] = False,
    port: Annotated[int, Option(help="The server's, if it has no --dir.")] = 8080,
    folder: Folder = None,
) -> None:
    """Make an earlier version the registry's champion."""
    from popout.io.registry import import_mlflow

    import_mlflow()  # to name the missing extra
    from popout.tracking.champion import roll_back

    version = roll_back(name, to).version
    print(f"{printable(name)} version {version} is @champion")
    if serving:
        swap(f"models:/{name}/{version}", port, folder)


def _need_extra() -> None:
    if not all(map(importlib.util.find_spec, ("ts", "aiohttp", "cachetools", "prometheus_client"))):
        raise PopoutError("serving needs popout's `serve` extra: pip install '.[serve]'")
