"""Printing users' text safely on a terminal."""

import sys


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_error(error: Exception) -> None:
    print(f"popout: {printable(error)}", file=sys.stderr)
