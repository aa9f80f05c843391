"""The editor's web server. Only a page that was opened from the printed address, on this machine, can use it."""

import asyncio
import json
import re
import secrets
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from popout.annotation.corrections import parse_edit
from popout.annotation.image_files import ImageFile
from popout.annotation.live.crops import box_oddness
from popout.annotation.live.importing import load_labels
from popout.annotation.live.workbench import Workbench
from popout.annotation.review import page_parts
from popout.errors import InputError, PopoutError
from popout.io.limits import MAX_REQUEST_BYTES
from popout.io.options import check_annotate_options

POLL_SECONDS, POLL_STEP = 0.4, 0.02  # A request for changes waits up to this long for one, and looks this often.
HEADERS = {
    "Referrer-Policy": "same-origin",  # The token is in the page's address.
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
}
FOR_GOOD = {"Cache-Control": "private, max-age=86400"}  # A picture's address has the hash of its file.

Pixels = Annotated[float, Body(ge=0, le=10**9)]


def make_app(bench: Workbench, port: int, token: str) -> FastAPI:
    """Return the application, whose routes all lie below `/token/`."""
    silent = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
    app = FastAPI(openapi_url=None, telemetry=silent)  # type: ignore[arg-type]
    app.include_router(_routes(bench), prefix=f"/{token}")

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request, port, token) or await proceed(request)
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.exception_handler(PopoutError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        return Response(
            str(error).encode(errors="replace"), 422 if isinstance(error, InputError) else 503, None, "text/plain"
        )

    return app


def _refusal(request: Request, port: int, token: str) -> Response | None:
    """Turn away other sites' pages, whether they call this address or make their own name point to it."""
    host, given = request.headers.get("host", ""), request.scope["path"].split("/")[1:2]
    if host not in (f"127.0.0.1:{port}", f"localhost:{port}"):
        return PlainTextResponse(f"This server answers only at 127.0.0.1:{port}.", 403)
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return PlainTextResponse("This server answers only its own page.", 403)
    if not secrets.compare_digest("".join(given).encode(errors="replace"), token.encode()):
        return PlainTextResponse("Open the address that `popout label` printed when it last started.", 403)
    length = request.headers.get("content-length", "")
    if request.method == "POST" and not (length.isdecimal() and int(length) <= MAX_REQUEST_BYTES):
        return PlainTextResponse(f"The page takes up to {MAX_REQUEST_BYTES >> 20} MB; load more with --labels.", 413)
    return None


def _json(value: object) -> Response:
    """Answer in ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(value, separators=(",", ":")), media_type="application/json")


def _routes(bench: Workbench) -> APIRouter:
    routes, session, library = APIRouter(), bench.session, bench.session.library

    def listed(index: int) -> ImageFile:
        """Images are asked for by their place in the listing, so that no request names a path."""
        if not 0 <= index < len(library.images):
            raise HTTPException(404)
        return session.identify(index)

    @routes.get("/")
    def page() -> Response:
        facts, rows = session.snapshot()
        state = session.out.state
        facts |= {"live": True, "status": bench.status(), "formats": state.formats, "masks": state.masks}
        return Response("".join(page_parts(facts, rows)), media_type="text/html")

    @routes.get("/changes")
    async def changes(since: Annotated[int, Query(ge=0)]) -> Response:
        for _ in range(round(POLL_SECONDS / POLL_STEP)):
            await asyncio.sleep(POLL_STEP)
            if session.revision != since:
                break
        return await run_in_threadpool(lambda: _json(session.changes(since) | {"status": bench.status()}))

    @routes.post("/edits", status_code=204)
    def edits(given: Annotated[list[Any], Body()]) -> None:
        try:
            parsed = [parse_edit(one) for one in given]
        except ValueError as error:
            raise InputError(str(error)) from None
        session.apply(parsed)

    @routes.post("/images/{index}")
    def image(index: int, one: Annotated[ImageFile, Depends(listed)], later: BackgroundTasks, show: bool) -> Response:
        library.size(one)
        if show:
            bench.open(index)
            later.add_task(keep_thumbnail, index, one)
        return _json(session.row(index))

    def keep_thumbnail(index: int, one: ImageFile) -> None:
        with session.reading(index):  # By its thumbnail, an image's edits follow it through a change of its metadata.
            library.thumbnail(one)

    @routes.get("/images/{index}/picture")
    def picture(one: Annotated[ImageFile, Depends(listed)]) -> Response:
        content, media_type = library.picture(one)
        return Response(content, headers=FOR_GOOD, media_type=media_type)

    @routes.get("/images/{index}/thumbnail")
    def thumbnail(one: Annotated[ImageFile, Depends(listed)]) -> Response:
        return Response(library.thumbnail(one).read_bytes(), headers=FOR_GOOD, media_type="image/jpeg")

    @routes.post("/images/{index}/outline", dependencies=[Depends(listed)])
    def outline(index: int, x: Pixels, y: Pixels, shown: Pixels, usual: Pixels) -> Response:
        return _json(bench.outline(index, x, y, shown, usual or None))

    @routes.get("/oddness")
    def oddness() -> Response:
        return _json(box_oddness(session))

    @routes.post("/export")
    def export(
        format: Annotated[str, Body()], masks: Annotated[bool, Body()], finished_only: Annotated[bool, Body()]
    ) -> Response:
        check_annotate_options(None, None, format, None, masks, None, None)
        bench.export(format, masks, finished_only)
        return _json(bench.status())

    @routes.post("/model")
    def model() -> Response:
        bench.save_model()
        return _json(bench.status())

    @routes.post("/labels")
    async def labels(request: Request, name: str, finished: bool) -> Response:
        with tempfile.TemporaryDirectory() as scratch:
            # The reader goes by a file's suffix, and looks at its neighbours, so it lies alone under a plain name.
            file = Path(scratch, re.sub(r"[^\w. -]|^\.", "_", name[-100:]) or "labels")
            file.write_bytes(await request.body())
            try:
                return _json(await run_in_threadpool(load_labels, session, file, finished))
            except InputError as error:
                raise InputError(str(error).replace(str(file), file.name)) from None

    return routes
