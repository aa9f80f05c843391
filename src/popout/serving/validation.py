"""The one validation of a request, which turns its fields into a job. Of an image, only the header is read."""

import json
import warnings
from collections import Counter
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from pydantic import ValidationError

from popout.errors import InputError
from popout.io.images import pixel_count
from popout.io.limits import MAX_EXEMPLARS, MAX_REQUEST_PIXELS, MAX_REQUEST_PIXELS_IN_ALL
from popout.serving.replies import Refusal, refusing
from popout.serving.schemas import REQUESTS

OPTIONS = ("threshold", "masks", "top", "sampling")

# Each damaged file would add its own warning to the log, and to those that Python remembers.
warnings.filterwarnings("ignore", module="PIL")


@dataclass(frozen=True)
class Job:
    """A valid request, whose images are not yet decoded. Files go by the names of their fields."""

    endpoint: str
    options: dict[str, Any]
    named: list[str]  # The names of concepts that the server keeps.
    sent: dict[str, dict[str, list[float] | None]]  # For each label, its exemplars with their boxes.
    unlike: list[str]  # The counter-examples, which hold for every label.
    pixels: dict[str, int]
    files: dict[str, bytes]

    def pack(self) -> bytes:
        """Return the job as it travels to a worker: a line of JSON, and then the files end to end."""
        sizes = {name: len(file) for name, file in self.files.items()}
        return b"".join([json.dumps(vars(self) | {"files": sizes}).encode(), b"\n", *self.files.values()])

    @classmethod
    def unpack(cls, packed: bytes) -> Job:
        """Return the job that `pack` made these bytes of."""
        job = json.loads((stream := BytesIO(packed)).readline())
        return cls(**job | {"files": {name: stream.read(size) for name, size in job["files"].items()}})


def validate(endpoint: str, fields: list[tuple[str, Any]]) -> Job:
    """Return the job that a request's (name, value) pairs ask of `endpoint`, or raise a `Refusal`."""
    try:
        given = REQUESTS[endpoint].model_validate(_by_name(endpoint, fields)).model_dump(exclude_defaults=True)
    except ValidationError as error:
        raise _refusal(endpoint, error) from None
    with refusing("concept"):
        named, sent, unlike = _concepts(endpoint, given)
    files = {name: value for name, value in given.items() if isinstance(value, bytes)}
    with refusing("image"):
        pixels = {name: pixel_count(file, name, MAX_REQUEST_PIXELS) for name, file in files.items() if name != "file"}
    if sum(pixels.values()) > MAX_REQUEST_PIXELS_IN_ALL:
        limit = f"{MAX_REQUEST_PIXELS_IN_ALL / 1e6:.0f} megapixels"
        raise Refusal("pixels", f"the images have more than {limit} in all; crop the exemplars")
    return Job(endpoint, {name: given[name] for name in OPTIONS if name in given}, named, sent, unlike, pixels, files)


def _by_name(endpoint: str, fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Only `detect`'s concepts may be repeated, which is how a form or a query string spells a list."""
    given: dict[str, Any] = {}
    for name, value in fields:
        if endpoint == "detect" and name in ("concept", "concepts"):
            given.setdefault("concepts", []).extend(value if isinstance(value, list) else [value])
        elif name in given:
            raise Refusal("field", f"the field {name[:100]!r} is given twice; exemplars are exemplar_0, exemplar_1...")
        else:
            given[name] = value
    return given


def _refusal(endpoint: str, errors: ValidationError) -> Refusal:
    error = min(errors.errors(), key=lambda error: error["type"] != "extra_forbidden")  # A misspelling explains most.
    name, known = "".join(map(str, error["loc"][:1]))[:100], REQUESTS[endpoint].model_fields
    if name not in known:
        counts = Counter(field.partition("_")[0] for field in known)
        listed = ", ".join(f"{stem}_0 to {stem}_{n - 1}" if n > 1 else stem for stem, n in counts.items())
        return Refusal("field", f"{endpoint} has no field {name!r}; it takes {listed}")
    if error["type"] == "missing":
        return Refusal("field", "the field `image` is missing; send it as with curl -F image=@photo.jpg")
    reason = "value" if name in OPTIONS else "image" if name.startswith(("image", "exemplar", "unlike")) else "concept"
    return Refusal(reason, f"{name}: {error['msg'].removeprefix('Value error, ')}")


def _concepts(endpoint: str, given: dict[str, Any]) -> tuple[list[str], dict[str, dict[str, Any]], list[str]]:
    """Return a job's `named`, `sent` and `unlike`, after checking how their fields go together."""
    named, sent = given.get("concepts", [given["concept"]] if "concept" in given else []), dict[str, dict[str, Any]]()
    for name in given:
        stem, _, number = name.partition("_")
        if stem in ("box", "label") and f"exemplar_{number}" not in given:
            raise InputError(f"{name} has no exemplar_{number}")
        if stem == "exemplar":
            if endpoint == "detect" and f"label_{number}" not in given:
                raise InputError(f"{name} needs label_{number}, the name of its class")
            sent.setdefault(given.get(f"label_{number}", ""), {})[name] = given.get(f"box_{number}")
    if (unlike := [name for name in given if name.startswith("unlike_")]) and not sent:
        raise InputError("counter-examples need an exemplar too: send exemplar_0")
    if crowded := [label for label, like in sent.items() if len(like) > MAX_EXEMPLARS]:
        raise InputError(f"{crowded[0]!r} has more than {MAX_EXEMPLARS} exemplars")
    if twice := [name for name, count in Counter([*named, *sent]).items() if count > 1]:
        raise InputError(f"the class {twice[0]!r} is given twice")
    count, other = len(named) + len(sent) + ("file" in given), "file" if endpoint == "concepts" else "concept=NAME"
    if count > 1 and endpoint != "detect":
        raise InputError(f"send either {other} or exemplars, not both")
    if not count and endpoint in ("localise", "identify", "concepts"):
        raise InputError(f"{endpoint} needs a concept: send exemplar_0, or {other}")
    return named, sent, unlike
