"""The server's replies and refusals."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import quote

from popout.errors import PopoutError, TooLargeError

KEY_VARIABLE, ADMIN_KEY_VARIABLE = "POPOUT_API_KEY", "POPOUT_ADMIN_KEY"  # The server and the client both read these.
MODEL, COST = "Popout-Model", "Popout-Cost"  # These headers go to the client.
REASON, NOVELTY, EXEMPLARS = "Popout-Reason", "Popout-Novelty", "Popout-Exemplars"  # These only feed the metrics.
STATUSES = {  # The HTTP status for each reason to refuse a request.
    **dict.fromkeys(("form", "field", "value", "concept", "image", "model"), 422),
    **dict.fromkeys(("bytes", "pixels", "cost"), 413),
    **{"key": 401, "admin": 403, "endpoint": 404, "name": 404, "method": 405, "slow": 408, "gone": 499},
    **{"bug": 500, "overload": 503, "worker": 503},
}


@dataclass(frozen=True)
class Reply:
    """An HTTP response, in a form that passes between a worker and the front."""

    status: int
    content_type: str | None = None
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, status: int, fields: dict[str, object], headers: dict[str, str] | None = None) -> Reply:
        """Return a reply whose body is `fields` as JSON."""
        return cls(status, "application/json", json.dumps(fields).encode() + b"\n", headers or {})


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
GONE = Refusal("gone", "the client has closed the connection").reply()


def model_header(version: str) -> dict[str, str]:
    """Return the header that says which version of the model replied."""
    return {MODEL: quote(version, "/+")}


@contextmanager
def refusing(reason: str) -> Iterator[None]:
    """Turn the library's errors in the block into refusals with this `reason`."""
    try:
        yield
    except PopoutError as error:
        reason = "pixels" if isinstance(error, TooLargeError) else reason
        raise Refusal(reason, str(error), type(error).__name__) from None
