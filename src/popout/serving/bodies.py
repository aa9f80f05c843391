"""Reading a request's fields from its query string and its body: a multipart form, JSON, or one file.

JSON gives values of their own types. Everything else gives bytes, which `validation` converts.
"""

import asyncio
import json
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from fastapi import Request
from python_multipart.multipart import Field, FormParser, parse_options_header

from popout.io.limits import MAX_REQUEST_BYTES
from popout.serving.replies import Refusal

MAX_FIELDS = 1000  # More than any endpoint takes. Parsing millions would stall the server.
UPLOAD_SECONDS = 120

Fields = list[tuple[str, Any]]  # A name may be repeated.


async def read_body(request: Request, reserve: Callable[[int], None]) -> bytes:
    """Return the whole body. `reserve` is called with the size in bytes of each chunk, and may refuse it."""
    chunks, size = [], 0
    _check_size(int(request.headers.get("Content-Length", 0)))
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                _check_size(size := size + len(chunk))
                reserve(len(chunk))
                chunks.append(chunk)
    except TimeoutError:
        raise Refusal("slow", f"the request took more than {UPLOAD_SECONDS} seconds to arrive") from None
    return b"".join(chunks)


def fields_of(request: Request, body: bytes, raw_field: str) -> Fields:
    """Return the request's fields. A body that is neither a form nor JSON becomes the field `raw_field`."""
    kind, parameters = parse_options_header(request.headers.get("Content-Type"))
    query: Fields = [(name, value.encode()) for name, value in request.query_params.multi_items()]
    if kind == b"multipart/form-data":
        return query + _form(body, parameters.get(b"boundary"))
    if body[:100].removeprefix(BOM_UTF8).lstrip().startswith(b"{"):  # curl -d doesn't say that it sends JSON.
        return query + _json(body)
    if kind == b"application/json":
        raise Refusal("form", 'the JSON must be an object, such as {"image": "BASE64"}')
    return query + [(raw_field, body)] * bool(body)


def _form(body: bytes, boundary: bytes | None) -> Fields:
    """Starlette's own parser would write uploads to disk, and accept a form that is cut short."""
    fields, ended = Fields(), []

    def add(part: Any) -> None:
        content = part.value if isinstance(part, Field) else part.file_object.getvalue()
        fields.append((part.field_name.decode(errors="replace"), content))
        _check_count(len(fields))

    try:
        in_memory = {"MAX_MEMORY_FILE_SIZE": MAX_REQUEST_BYTES}
        FormParser("multipart/form-data", add, add, lambda: ended.append(True), boundary, config=in_memory).write(body)
    except ValueError:
        ended.clear()
    if not ended:
        raise Refusal("form", "the multipart form is damaged or cut short")
    return fields


def _json(body: bytes) -> Fields:
    _check_count(body.count(b","))
    try:
        return list(json.loads(body, object_pairs_hook=tuple))
    except (ValueError, RecursionError) as error:
        raise Refusal("form", f"the JSON is damaged or cut short: {error}") from None


def _check_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise Refusal("field", f"the request has more than {MAX_FIELDS} values")


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        limit = f"{MAX_REQUEST_BYTES // 2**20} MiB"
        raise Refusal("bytes", f"the request has more than {limit}; send JPEGs, or smaller images")
