"""Checking the options of `evaluate`, before any work is done and without importing torch."""

import os
from numbers import Integral
from pathlib import Path

from popout.errors import InputError
from popout.io.limits import MAX_EXEMPLARS
from popout.io.options import check_options

SPLITS = ("train", "val", "test", "all")
REPORT_FILE = "report.html"
REPORT_START = '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="popout">'


def check_evaluate_options(
    examples: object, exemplars: object, split: object, limit: object, threshold: object
) -> None:
    """Raise `InputError` unless the options are valid. None stands for an option that was not given."""
    check_options(threshold)
    if examples is not None and exemplars is not None:
        raise InputError("give --examples or --exemplars, not both")
    if examples is not None and not isinstance(examples, str | os.PathLike):
        raise InputError(f"examples must be a path, not a {type(examples).__name__}; save concepts into a folder")
    if exemplars is not None and not (isinstance(exemplars, Integral) and 1 <= int(exemplars) <= MAX_EXEMPLARS):
        raise InputError(f"exemplars must be a whole number from 1 to {MAX_EXEMPLARS}, not {exemplars!r}")
    if split not in (None, *SPLITS):
        raise InputError(f"split must be one of {', '.join(SPLITS)}, not {split!r}")
    if limit is not None and not (isinstance(limit, Integral) and int(limit) >= 1):
        raise InputError(f"limit must be a whole number of images, 1 or more, not {limit!r}")


def report_path(out: Path) -> Path:
    """Return the report's file, given it or its folder. Raises `InputError` unless writing it is possible and safe."""
    file = out.expanduser() if out.suffix.lower() in (".html", ".htm") else out.expanduser() / REPORT_FILE
    folder = next(parent for parent in file.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"the report can't be written, since {folder} is not a folder that you may write in")
    if file.exists() and not (file.is_file() and file.read_bytes().startswith(REPORT_START.encode())):
        raise InputError(f"{file} exists, and is not a report of popout's; choose another --out")
    return file
