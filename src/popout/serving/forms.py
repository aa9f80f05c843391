"""Reading a multipart form, within the limits of one request and of all those that the server holds."""

import asyncio
import warnings
from collections.abc import Callable

from aiohttp import BodyPartReader, http_exceptions, multipart, web

from popout.io.limits import MAX_EXEMPLARS, MAX_REQUEST_BYTES
from popout.serving.replies import Refusal

MOST_FIELDS = 3 * MAX_EXEMPLARS + 8
UPLOAD_SECONDS = 120
CHUNK = 2**18

# They quote what the client sent, and Python would keep and print each one.
warnings.filterwarnings("ignore", category=multipart.BadContentDispositionHeader)
warnings.filterwarnings("ignore", category=multipart.BadContentDispositionParam)


async def read_form(request: web.Request, take: Callable[[int], None]) -> dict[str, bytes]:
    """`take` is told of each further so many bytes, and may refuse them."""
    if request.query_string:
        raise Refusal("field", "options go in the form, as with curl -F threshold=0.3, not in the URL")
    if request.content_type != "multipart/form-data":
        raise Refusal("form", "send a multipart form with the field `image`, as with curl -F image=@photo.jpg")
    _check_size(request.content_length or 0)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await _fields(request, take)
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


async def _fields(request: web.Request, take: Callable[[int], None]) -> dict[str, bytes]:
    fields: dict[str, bytes] = {}
    size = 0
    async for part in await request.multipart():
        if not isinstance(part, BodyPartReader) or part.name is None:
            raise Refusal("form", "each part of the form must have a name, and hold one value")
        if part.name in fields:
            raise Refusal(
                "field", f"the field {part.name[:100]!r} is given twice; exemplars are exemplar_0, exemplar_1..."
            )
        if len(fields) == MOST_FIELDS:
            raise Refusal("field", f"the form has more than {MOST_FIELDS} fields")
        chunks = []
        while not part.at_eof():
            chunks.append(await part.read_chunk(CHUNK))
            _check_size(size := size + len(chunks[-1]))
            take(len(chunks[-1]))
        fields[part.name] = b"".join(chunks)
    return fields


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise Refusal(
            "bytes", f"the request has more than {MAX_REQUEST_BYTES // 2**20} MiB; send JPEGs, or smaller images"
        )
