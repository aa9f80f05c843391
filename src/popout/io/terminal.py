"""Printing users' text safely on a terminal."""

import errno
import sys


def printable(text: object) -> str:
    """Return `text` with control characters, and any others that can't be printed, written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_error(error: Exception) -> None:
    """Print an error as one line on standard error."""
    message = str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        message = f"the disk is full ({error}); free some space or write elsewhere, and run the command again"
    print(f"popout: {printable(message)}", file=sys.stderr)
