"""The server's replies and refusals."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import quote

from popout.errors import PopoutError, TooLargeError

KEY_VARIABLE = "POPOUT_API_KEY"  # The server and the client both read the key from here.
# Of these headers, the first goes to the client. A worker uses the others to report to the metrics.
MODEL, REASON, NOVELTY, EXEMPLARS = "Popout-Model", "Popout-Reason", "Popout-Novelty", "Popout-Exemplars"
STATUSES = {  # The HTTP status for each reason to refuse a request.
    **dict.fromkeys(("form", "field", "value", "concept", "image", "model"), 422),
    **{"key": 400, "endpoint": 404, "method": 405, "slow": 408, "bytes": 413, "pixels": 413},
    **{"bug": 500, "overload": 503, "worker": 503},
}


@dataclass(frozen=True)
class Reply:
    """An HTTP response, in a form that passes between a worker and the front."""

    status: int
    content_type: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, status: int, fields: dict[str, object], headers: dict[str, str]) -> "Reply":
        """Return a reply whose body is `fields` as JSON."""
        return cls(status, "application/json", json.dumps(fields).encode() + b"\n", headers)


class Refusal(Exception):
    """Why a request gets no prediction. `reason` is a key of `STATUSES`, and `kind` names the library's error."""

    def __init__(self, reason: str, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.reason, self.status = reason, STATUSES[reason]
        self.kind = kind or {413: "TooLargeError", 422: "InputError"}.get(self.status, "ServerError")

    def reply(self) -> Reply:
        """Return the JSON reply that explains this refusal."""
        fields = {"code": self.status, "type": self.kind, "reason": self.reason, "message": str(self)}
        return Reply.of(self.status, fields, {REASON: self.reason})


BUG = Refusal("bug", "popout failed on this request; the server's log has the cause").reply()


def model_header(version: str) -> dict[str, str]:
    """Return the header that says which version of the model replied."""
    return {MODEL: quote(version, "/+")}


@contextmanager
def refusing(reason: str) -> Iterator[None]:
    """Turn the library's errors in the block into refusals with this `reason`."""
    try:
        yield
    except PopoutError as error:
        raise Refusal(
            "pixels" if isinstance(error, TooLargeError) else reason, str(error), type(error).__name__
        ) from None
