"""The fields of each request and response. They validate the requests, and `/openapi.json` is generated from them."""

import base64
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, WithJsonSchema, create_model

from popout.io.limits import MAX_CLASSES, MAX_EXEMPLARS, MAX_TOP
from popout.io.options import parse_box

MAX_DETECT_EXEMPLARS = 64  # Over all the classes of one request.


def _or_text(kind: Any) -> BeforeValidator:
    """Let a field of this type also be given as the text of a form or a query string."""
    parse = TypeAdapter(kind).validate_strings
    return BeforeValidator(lambda value: parse(value.decode().strip()) if isinstance(value, bytes) else value)


def _file(value: Any) -> Any:
    """Decode JSON's base64, which may be a data URL, URL-safe, unpadded or broken into lines."""
    if not isinstance(value, str):
        return value
    text = "".join((value.partition(",")[2] if value.startswith("data:") else value).split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError("must be a file's bytes in base64; the server opens no path or URL") from None


def _box(value: Any) -> Any:
    return list(parse_box(value[:1000].decode().strip(), "the text")) if isinstance(value, bytes) else value


File = Annotated[bytes, BeforeValidator(_file), WithJsonSchema({"type": "string", "contentEncoding": "base64"})]
Box = Annotated[list[float], Field(min_length=4, max_length=4), BeforeValidator(_box)]
Name = Annotated[str, Field(min_length=1, max_length=255), _or_text(str)]


class Request(BaseModel):
    """The fields of one request."""

    model_config = ConfigDict(extra="forbid", strict=True)


class _Image(Request):
    image: File


class _Boxes(_Image):
    threshold: Annotated[float, Field(ge=0, le=1, description="The least score of a box."), _or_text(float)] = 0.5
    masks: Annotated[bool, Field(description="Whether each box gets its instance mask."), _or_text(bool)] = False


class Proposals(_Boxes):
    """The fields of a request for `proposals`."""

    top: Annotated[int, Field(ge=1, le=MAX_TOP, description="The most boxes."), _or_text(int)] = 10
    sampling: Annotated[Literal["nms", "coherent"], _or_text(str)] | None = None


def _numbered(count: int, **kinds: Any) -> dict[str, Any]:
    return {f"{name}_{number}": (kind | None, None) for name, kind in kinds.items() for number in range(count)}


_UNLIKE = _numbered(MAX_EXEMPLARS, unlike=File)
_EXEMPLARS = _numbered(MAX_EXEMPLARS, exemplar=File, box=Box) | _UNLIKE
_CONCEPT: dict[str, Any] = {"concept": (Name | None, None), **_EXEMPLARS}
REQUESTS: dict[str, type[Request]] = {
    "localise": create_model("Localise", __base__=_Boxes, **_CONCEPT),
    "detect": create_model(
        "Detect",
        __base__=_Boxes,
        concepts=(list[Name], Field([], max_length=MAX_CLASSES)),
        **_numbered(MAX_DETECT_EXEMPLARS, exemplar=File, box=Box, label=Name) | _UNLIKE,
    ),
    "identify": create_model("Identify", __base__=_Image, **_CONCEPT),
    "proposals": Proposals,
    "saliency": create_model("Saliency", __base__=_Image, **_CONCEPT),
    "concepts": create_model("NewConcept", __base__=Request, file=(File | None, None), **_EXEMPLARS),
}


def raw_field(endpoint: str) -> str:
    """Return the field that a body of one file stands for."""
    return next(iter(REQUESTS[endpoint].model_fields))


def describe_request(endpoint: str) -> dict[str, Any]:
    """Return the OpenAPI description of an endpoint's query string, and of its three kinds of body."""
    schema = REQUESTS[endpoint].model_json_schema()
    binary, form = {"type": "string", "format": "binary"}, {}
    for name, field in schema["properties"].items():
        given = field.get("anyOf", [field])[0]  # Only JSON can spell the other choice, which is null.
        box = {"type": "string", "description": "x0,y0,x1,y1"} if name.startswith("box_") else None
        form[name] = binary if "contentEncoding" in given else box or given
    bodies = {"multipart/form-data": schema | {"properties": form}, "application/json": schema}
    bodies["application/octet-stream"] = binary | {"description": f"The field `{raw_field(endpoint)}` alone."}
    options = {name: field for name, field in form.items() if field != binary and "_" not in name}
    return {
        "requestBody": {"required": True, "content": {kind: {"schema": body} for kind, body in bodies.items()}},
        "parameters": [{"name": name, "in": "query", "schema": field} for name, field in options.items()],
    }


class Scored(BaseModel):
    """An image's upright size, and the probability that it holds what was asked for."""

    image: str
    model: str
    width: int
    height: int
    score: float


class FoundBox(BaseModel):
    """One object, in pixels. `detect` gives its `label`, and `masks=true` its `mask`, as COCO polygons."""

    xyxy: Box
    score: float
    label: str | None = None
    mask: list[list[float]] | None = None


class Found(Scored):
    """The best location as x and y, and the objects, best first."""

    point: list[float]
    boxes: list[FoundBox]


class Concepts(BaseModel):
    """The concepts that a request may name, and the classes of a trained model."""

    concepts: list[str]
    classes: list[str]


class Added(BaseModel):
    """The concept that was added or replaced."""

    name: str


class Health(BaseModel):
    """Whether a worker is ready."""

    status: Literal["Healthy", "Unhealthy"]


class Error(BaseModel):
    """Why a request was refused. Programs can rely on `reason`."""

    code: int
    type: str
    reason: str
    message: str
