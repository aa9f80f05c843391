"""The `serve` and `swap` commands."""

import importlib.util
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from popout.cli.options import MODEL_HELP, ServerFolder, ServerPort, Source
from popout.errors import InputError, PopoutError
from popout.io.terminal import printable
from popout.serving.capacity import BUDGET, QUEUE, Capacity


def serve(
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")] = 8080,
    host: Annotated[str, Option(help="An address that others can reach needs POPOUT_API_KEY.")] = "127.0.0.1",
    folder: ServerFolder = None,
    concepts: Annotated[Path | None, Option(metavar="DIR", help="Saved concepts, to ask for by name.")] = None,
    source: Source = None,
    archives: Annotated[Path | None, Option(metavar="DIR", help="Ready-made archives, in place of --model.")] = None,
    device: Annotated[str, Option(help="Where to compute: auto, cpu or cuda.")] = "auto",
    workers: Annotated[int | None, Option(min=1, max=256, help="Processes. The default suits the hardware.")] = None,
    batch: Annotated[int | None, Option(min=1, max=128, help="Batch size: 16 on a GPU, otherwise 1.")] = None,
    queue: Annotated[int, Option(min=0, help="Requests that may wait. Further ones get a 503.")] = QUEUE,
    large_workers: Annotated[
        int | None, Option(min=0, max=256, help="Further processes, for large requests. By default half as many.")
    ] = None,
    budget: Annotated[
        int, Option(min=1, max=10**6, metavar="VIEWS", help="A request that would cost more gets a 413.")
    ] = BUDGET,
    origins: Annotated[
        list[str] | None, Option("--cors-origin", metavar="URL", help="A site whose pages may call it. Repeatable.")
    ] = None,
) -> None:
    """Serve a model over HTTP, with TorchServe, until Ctrl-C.

    Setting POPOUT_ADMIN_KEY lets clients with that key add and remove concepts.

    \b
    Example:
      popout serve --port 8080 --concepts concepts/
    """
    _check_can_serve()
    from popout.io.model_source import model_folder
    from popout.serving.launcher import serving
    from popout.serving.run_folder import default_folder
    from popout.serving.torchserve import why_it_stopped

    if source and archives:
        raise InputError("give --model or --archives, not both")
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:  # A server under nohup stays up.
            signal.signal(ending, signal.default_int_handler)
    capacity = Capacity.of(device, workers, batch, queue, large_workers, budget)
    model, folder = archives or model_folder(source), folder or default_folder(port)
    print("Starting TorchServe...", file=sys.stderr)
    with (
        suppress(KeyboardInterrupt),
        serving(model, folder, port, concepts, bool(archives), host, capacity, origins or ()) as server,
    ):
        print(server.introduction(), flush=True)
        server.process.wait()
        raise PopoutError(why_it_stopped(server.process, server.logs))


def swap(
    source: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)],
    port: ServerPort = 8080,
    folder: ServerFolder = None,
) -> None:
    """Move a running server to another model, with no failed request.

    \b
    Example:
      popout swap models:/popout-voc-fast@champion
    """
    _check_can_serve()
    from popout.serving import swap
    from popout.serving.run_folder import default_folder

    print(f"The server now answers with {printable(swap.swap(source, folder or default_folder(port)))}")


def _check_can_serve() -> None:
    if sys.platform == "win32":
        raise PopoutError("serving needs Unix sockets and signals, which Windows lacks; use WSL or Docker")
    needed = ("ts", "aiohttp", "cachetools", "fastapi", "prometheus_client", "python_multipart", "uvicorn")
    if not all(map(importlib.util.find_spec, needed)):
        raise PopoutError("serving needs popout's `serve` extra: pip install '.[serve]'")
