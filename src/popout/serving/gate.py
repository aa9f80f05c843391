"""Checking a request's fields before any of them reaches the model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from popout.concept import MAX_EXEMPLARS, Concept, read_exemplar
from popout.errors import InputError
from popout.images import Raster, read_image
from popout.options import check_options, parse_box
from popout.serving.limits import MAX_REQUEST_PIXELS

OPTION_TYPES = {"threshold": float, "top": int, "sampling": str}
OPTIONS = {"saliency": (), "localise": ("threshold",), "proposals": tuple(OPTION_TYPES), "identify": ()}
NUMBERED = re.compile(r"(exemplar|box|unlike)_(0|[1-9][0-9]?)")


@dataclass(frozen=True)
class Request:
    image: Raster
    concept: Concept | None
    options: dict[str, Any]


def read_request(endpoint: str, fields: Mapping[str, bytes], concepts: Mapping[str, Concept]) -> Request:
    """Raises `InputError` with the reason. Images are decoded last, so that other faults are refused at once."""
    takes_concept = endpoint != "proposals"
    if "image" not in fields:
        raise InputError("the field `image` is missing; send a multipart form, as with curl -F image=@photo.jpg")
    for name in fields:
        if name not in ("image", *OPTIONS[endpoint]) and not (takes_concept and _describes_concept(name)):
            known = ["image", *OPTIONS[endpoint], *(["concept", "exemplar_N", "box_N", "unlike_N"] * takes_concept)]
            raise InputError(f"{endpoint} has no field {name[:100]!r}; it takes {', '.join(known)}")
    options = {name: _option(name, fields[name]) for name in OPTIONS[endpoint] if name in fields}
    check_options(**options)
    concept = _concept(fields, concepts)
    if concept is None and endpoint in ("localise", "identify"):
        raise InputError(f"{endpoint} needs a concept: send exemplar_0, or concept=NAME")
    return Request(_image("image", fields), concept, options)


def _describes_concept(name: str) -> bool:
    return name == "concept" or bool(NUMBERED.fullmatch(name))


def _text(value: bytes) -> str:
    return value[:1000].decode(errors="replace").strip()


def _option(name: str, value: bytes) -> Any:
    try:
        return OPTION_TYPES[name](_text(value))
    except ValueError:
        kind = "a whole number" if name == "top" else "a number"
        raise InputError(f"{name} must be {kind}, not {_text(value)[:100]!r}") from None


def _image(name: str, fields: Mapping[str, bytes]) -> Raster:
    return read_image(fields[name], name, MAX_REQUEST_PIXELS)


def _concept(fields: Mapping[str, bytes], concepts: Mapping[str, Concept]) -> Concept | None:
    numbers: dict[str, list[int]] = {"exemplar": [], "box": [], "unlike": []}
    for match in filter(None, map(NUMBERED.fullmatch, fields)):
        if int(match[2]) >= MAX_EXEMPLARS:
            raise InputError(f"{match[0]} is past the limit: numbers run from 0 to {MAX_EXEMPLARS - 1}")
        numbers[match[1]].append(int(match[2]))
    if "concept" in fields:
        if any(numbers.values()):
            raise InputError("send either concept=NAME or exemplars, not both")
        if (name := _text(fields["concept"])) not in concepts:
            raise InputError(f"there is no concept {name!r}; this server has {sorted(concepts) or 'none'}")
        return concepts[name]
    if strays := set(numbers["box"]) - set(numbers["exemplar"]):
        raise InputError(f"box_{min(strays)} has no exemplar_{min(strays)}")
    if numbers["unlike"] and not numbers["exemplar"]:
        raise InputError("counter-examples need an exemplar too: send exemplar_0")
    boxes = {i: parse_box(_text(fields[f"box_{i}"]), f"box_{i}") for i in numbers["box"]}
    # Each image is cut down before the next is decoded, so that 32 large ones are never in memory together.
    like = [read_exemplar(_image(f"exemplar_{i}", fields), boxes.get(i)) for i in sorted(numbers["exemplar"])]
    unlike = [read_exemplar(_image(f"unlike_{i}", fields), None) for i in sorted(numbers["unlike"])]
    return Concept(tuple(like), tuple(unlike)) if like else None
