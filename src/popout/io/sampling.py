"""The option `every`, which says which of a video's frames are used."""

import re

from popout.errors import InputError


def parse_every(every: object) -> tuple[float, bool]:
    """Parse a number of frames, such as 10 or "10", or of seconds, such as "0.5s". Returns (step, is in seconds)."""
    match = re.fullmatch(r"(\d{1,9})|(\d{1,9}\.?\d{0,9}|\.\d{1,9}) ?s", str(every).strip().lower())
    if not match or not (step := float(match[1] or match[2])):
        raise InputError(f"every must be a whole number of frames, such as 10, or seconds, such as 0.5s, not {every!r}")
    return step, bool(match[2])
