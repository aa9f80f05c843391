"""Checking a request before any of it reaches the model. Of an image, only the header is read."""

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from popout.errors import InputError
from popout.io.images import pixel_count
from popout.io.limits import MAX_EXEMPLARS, MAX_REQUEST_PIXELS, MAX_REQUEST_PIXELS_IN_ALL
from popout.io.options import check_options, parse_box
from popout.serving.replies import Refusal, refusing

OPTION_TYPES = {"threshold": float, "top": int, "sampling": str}
OPTIONS = {"saliency": (), "localise": ("threshold",), "proposals": tuple(OPTION_TYPES), "identify": ()}
NUMBERED = re.compile(r"(exemplar|box|unlike)_(0|[1-9][0-9]?)")
MAX_TEXT_BYTES = 1000  # The limit on a field that is not an image.

# Each damaged file would add its own warning to the log, and to those that Python remembers.
warnings.filterwarnings("ignore", module="PIL")

Fields = Mapping[str, bytes]


@dataclass(frozen=True)
class Request:
    """A request whose fields have been validated. Its images are not yet decoded."""

    endpoint: str
    fields: Fields
    options: dict[str, Any]
    named: str | None  # The name of one of the server's concepts.
    like: dict[str, tuple[float, float, float, float] | None]  # The box of each exemplar, by field name.
    unlike: list[str]  # The counter-examples' field names.


def check_request(endpoint: str, fields: Fields, concepts: Collection[str]) -> Request:
    """Validate a form's fields for `endpoint`, or raise a `Refusal`. `concepts` are the names that the server knows."""
    _check_names(endpoint, fields)
    with refusing("value"):
        options = {name: _option(name, fields) for name in OPTIONS[endpoint] if name in fields}
        check_options(**options)
    with refusing("concept"):
        request = Request(endpoint, fields, options, *_concept(fields, concepts))
        if endpoint in ("localise", "identify") and request.named is None and not request.like:
            raise InputError(f"{endpoint} needs a concept: send exemplar_0, or concept=NAME")
    with refusing("image"):
        pixels = [
            pixel_count(fields[name], name, MAX_REQUEST_PIXELS) for name in ("image", *request.like, *request.unlike)
        ]
    if sum(pixels) > MAX_REQUEST_PIXELS_IN_ALL:
        limit = f"{MAX_REQUEST_PIXELS_IN_ALL / 1e6:.0f} megapixels"
        raise Refusal("pixels", f"the images have more than {limit} in all; crop the exemplars")
    return request


def _check_names(endpoint: str, fields: Fields) -> None:
    takes_concept = endpoint != "proposals"
    for name in fields:
        if name not in ("image", *OPTIONS[endpoint]) and not (
            takes_concept and (name == "concept" or NUMBERED.fullmatch(name))
        ):
            known = ["image", *OPTIONS[endpoint], *(["concept", "exemplar_N", "box_N", "unlike_N"] * takes_concept)]
            raise Refusal("field", f"{endpoint} has no field {name[:100]!r}; it takes {', '.join(known)}")
    if "image" not in fields:
        raise Refusal("field", "the field `image` is missing; send it as with curl -F image=@photo.jpg")


def _text(name: str, fields: Fields) -> str:
    if len(fields[name]) > MAX_TEXT_BYTES:
        raise InputError(f"{name} must be text of at most {MAX_TEXT_BYTES} bytes")
    return fields[name].decode(errors="replace").strip()


def _option(name: str, fields: Fields) -> Any:
    text = _text(name, fields)
    try:
        return OPTION_TYPES[name](text)
    except ValueError:
        raise InputError(
            f"{name} must be {'a whole number' if name == 'top' else 'a number'}, not {text[:100]!r}"
        ) from None


def _concept(fields: Fields, concepts: Collection[str]) -> tuple[str | None, dict[str, Any], list[str]]:
    numbers: dict[str, list[int]] = {"exemplar": [], "box": [], "unlike": []}
    for match in filter(None, map(NUMBERED.fullmatch, fields)):
        if int(match[2]) >= MAX_EXEMPLARS:
            raise InputError(f"{match[0]} is past the limit: numbers run from 0 to {MAX_EXEMPLARS - 1}")
        numbers[match[1]].append(int(match[2]))
    if "concept" in fields:
        if any(numbers.values()):
            raise InputError("send either concept=NAME or exemplars, not both")
        if (name := _text("concept", fields)) not in concepts:
            raise InputError(f"there is no concept {name!r}; this server has {sorted(concepts) or 'none'}")
        return name, {}, []
    if strays := set(numbers["box"]) - set(numbers["exemplar"]):
        raise InputError(f"box_{min(strays)} has no exemplar_{min(strays)}")
    if numbers["unlike"] and not numbers["exemplar"]:
        raise InputError("counter-examples need an exemplar too: send exemplar_0")
    boxes = {i: parse_box(_text(f"box_{i}", fields), f"box_{i}") for i in numbers["box"]}
    like = {f"exemplar_{i}": boxes.get(i) for i in sorted(numbers["exemplar"])}
    return None, like, [f"unlike_{i}" for i in sorted(numbers["unlike"])]
