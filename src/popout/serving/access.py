"""Who may use a server: its keys, and the web pages that may call it."""

import hmac
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address

from popout.errors import InputError
from popout.serving.replies import ADMIN_KEY_VARIABLE, KEY_VARIABLE, Refusal

MIN_KEY_LENGTH = 16  # Characters, on an address that others can reach.


@dataclass(frozen=True)
class Access:
    """The key for requests, the key for changing concepts or "" if that is off, and the origins for CORS."""

    key: str = field(repr=False)
    admin_key: str = field(repr=False)
    generated: bool  # Whether `key` is popout's. The user's own is never shown or stored.
    origins: list[str]

    @classmethod
    def of(cls, host: str, origins: Sequence[str] = ()) -> Access:
        """Read the keys from the environment. A `host` that others can reach needs long ones."""
        try:
            private = host == "localhost" or ip_address(host).is_loopback
        except ValueError:
            raise InputError(
                f"--host must be an IP address, such as 0.0.0.0 for all of this machine's, not {host!r}"
            ) from None
        key, admin_key = (os.environ.get(name, "").strip() for name in (KEY_VARIABLE, ADMIN_KEY_VARIABLE))
        for name, given in [(KEY_VARIABLE, key), *[(ADMIN_KEY_VARIABLE, admin_key)] * bool(admin_key)]:
            if not re.fullmatch("[!-~]*", given):
                raise InputError(f"{name} may hold only ASCII letters, digits and punctuation")
            if not private and len(given) < MIN_KEY_LENGTH:
                advice = f"of {MIN_KEY_LENGTH} or more characters: try `openssl rand -hex 24`"
                raise InputError(f"--host {host} needs {name}, {advice}")
        if admin_key and admin_key == key:
            raise InputError(f"{ADMIN_KEY_VARIABLE} must differ from {KEY_VARIABLE}, which every client has")
        return cls(key or secrets.token_urlsafe(24), admin_key, not key, list(map(_origin, origins)))

    def check(self, given: str, admin: bool = False) -> None:
        """Raise a `Refusal` unless `given` is either key or, with `admin`, the key for changing concepts."""
        is_key, is_admin = (hmac.compare_digest(given.encode(), key.encode()) for key in (self.key, self.admin_key))
        if not given or not (is_key or is_admin):
            raise Refusal("key", "the key is missing or wrong; send the header `Authorization: Bearer KEY`")
        if admin and not self.admin_key:
            raise Refusal("admin", f"changing concepts is off; start the server with {ADMIN_KEY_VARIABLE} set")
        if admin and not is_admin:
            raise Refusal("admin", f"changing concepts needs the key in the server's {ADMIN_KEY_VARIABLE}")


def _origin(given: str) -> str:
    """Spell an origin as browsers do, since any other spelling would never match."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", given.strip().lower().removesuffix("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[\w.:\[\]-]+", origin, re.ASCII):
        raise InputError(f"--cors-origin must be like https://app.example.com, with no path, or be *; got {given!r}")
    return origin
