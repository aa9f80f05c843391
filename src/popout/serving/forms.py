"""Reading a multipart form, within the limits of one request and of all those that the server holds."""

import asyncio
import warnings
from collections.abc import Callable

from aiohttp import BodyPartReader, http_exceptions, multipart, web

from popout.io.limits import MAX_EXEMPLARS, MAX_REQUEST_BYTES
from popout.serving.replies import Refusal

MAX_FIELDS = 3 * MAX_EXEMPLARS + 8
UPLOAD_SECONDS = 120
CHUNK_BYTES = 2**18

# These warnings quote what the client sent, and Python would keep and print each one.
warnings.filterwarnings("ignore", category=multipart.BadContentDispositionHeader)
warnings.filterwarnings("ignore", category=multipart.BadContentDispositionParam)


async def read_form(request: web.Request, reserve: Callable[[int], None]) -> dict[str, bytes]:
    """Return a multipart form's fields by name, or raise a `Refusal`.

    `reserve` is called with the size in bytes of each chunk that arrives, and may refuse it.
    """
    if request.query_string:
        raise Refusal("field", "options go in the form, as with curl -F threshold=0.3, not in the URL")
    if request.content_type != "multipart/form-data":
        raise Refusal("form", "send a multipart form with the field `image`, as with curl -F image=@photo.jpg")
    _check_size(request.content_length or 0)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await _fields(request, reserve)
    except TimeoutError:
        raise Refusal("slow", f"the request took more than {UPLOAD_SECONDS} seconds to arrive") from None
    except (
        ValueError,
        LookupError,
        AssertionError,
        RuntimeError,
        ConnectionError,
        http_exceptions.HttpProcessingError,
        web.RequestPayloadError,
    ):
        raise Refusal("form", "the multipart form is damaged or cut short") from None


async def _fields(request: web.Request, reserve: Callable[[int], None]) -> dict[str, bytes]:
    fields: dict[str, bytes] = {}
    size = 0
    async for part in await request.multipart():
        if not isinstance(part, BodyPartReader) or part.name is None:
            raise Refusal("form", "each part of the form must have a name, and hold one value")
        if part.name in fields:
            raise Refusal(
                "field", f"the field {part.name[:100]!r} is given twice; exemplars are exemplar_0, exemplar_1..."
            )
        if len(fields) == MAX_FIELDS:
            raise Refusal("field", f"the form has more than {MAX_FIELDS} fields")
        chunks = []
        while not part.at_eof():
            chunks.append(await part.read_chunk(CHUNK_BYTES))
            _check_size(size := size + len(chunks[-1]))
            reserve(len(chunks[-1]))
        fields[part.name] = b"".join(chunks)
    return fields


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise Refusal(
            "bytes", f"the request has more than {MAX_REQUEST_BYTES // 2**20} MiB; send JPEGs, or smaller images"
        )
