"""What the server answers, and how it refuses."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import quote

from popout.errors import PopoutError, TooLargeError

# Headers. The first goes to the client; with the others, a worker tells the metrics what it saw.
MODEL, REASON, NOVELTY, EXEMPLARS = "Popout-Model", "Popout-Reason", "Popout-Novelty", "Popout-Exemplars"
STATUSES = {
    **dict.fromkeys(("form", "field", "value", "concept", "image", "model"), 422),
    **{"key": 400, "endpoint": 404, "method": 405, "slow": 408, "bytes": 413, "pixels": 413},
    **{"bug": 500, "overload": 503, "worker": 503},
}


@dataclass(frozen=True)
class Reply:
    status: int
    content_type: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, status: int, fields: dict[str, object], headers: dict[str, str]) -> "Reply":
        return cls(status, "application/json", json.dumps(fields).encode() + b"\n", headers)


class Refusal(Exception):
    """`reason` is one of `STATUSES`, and `kind` the name of the error that the library would raise."""

    def __init__(self, reason: str, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.reason, self.status = reason, STATUSES[reason]
        self.kind = kind or {413: "TooLargeError", 422: "InputError"}.get(self.status, "ServerError")

    def reply(self) -> Reply:
        fields = {"code": self.status, "type": self.kind, "reason": self.reason, "message": str(self)}
        return Reply.of(self.status, fields, {REASON: self.reason})


BUG = Refusal("bug", "popout failed on this request; the server's log has the cause").reply()


def naming(version: str) -> dict[str, str]:
    """The header that says which model answered."""
    return {MODEL: quote(version, "/+")}


@contextmanager
def refusing(reason: str) -> Iterator[None]:
    """Turn the library's errors into refusals."""
    try:
        yield
    except PopoutError as error:
        raise Refusal(
            "pixels" if isinstance(error, TooLargeError) else reason, str(error), type(error).__name__
        ) from None


KEY_VARIABLE = "POPOUT_API_KEY"
