"""Keeping the user's edits on disk: in `reviewed.json`, and in a journal of those that were made since it was written.

The editor appends each action to the journal as one line, and waits for the disk. Applying an edit twice changes
nothing, so a kill between writing `reviewed.json` and deleting the journal does no harm.
"""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from popout.annotation.corrections import Correction, Edit, as_json, corrections_to_bytes, parse_edit, read_corrections
from popout.errors import InputError
from popout.structures.saving import atomic_path

REVIEWED, JOURNAL = "reviewed.json", "reviewed.journal"


def read_edits(folder: Path) -> list[Edit]:
    """Return the edits that are stored in an `--out` folder."""
    edits = read_corrections(folder / REVIEWED) if (folder / REVIEWED).exists() else []
    # What follows the last line break was cut short by a kill, so the page never showed it as saved.
    lines = (folder / JOURNAL).read_bytes().split(b"\n")[:-1] if (folder / JOURNAL).exists() else []
    for number, line in enumerate(lines, 1):
        try:
            edits += map(parse_edit, json.loads(line))
        except ValueError, TypeError:
            raise InputError(f"line {number} of {folder / JOURNAL} is damaged; delete that line to go on") from None
    return edits


def write_edits(folder: Path, edits: Iterable[Edit]) -> None:
    """Store all the `edits` in `reviewed.json`, and delete the journal. The boxes of `--examples` are not stored."""
    if stored := [edit for edit in edits if edit.at or (isinstance(edit, Correction) and not edit.id)]:
        with atomic_path(folder / REVIEWED) as partial, partial.open("wb") as file:
            file.write(corrections_to_bytes(stored))
            file.flush()
            os.fsync(file.fileno())
    (folder / JOURNAL).unlink(missing_ok=True)


def append_edits(folder: Path, edits: Sequence[Edit]) -> None:
    """Add one action's `edits` to the journal. They are on disk when this returns, and none is if it raises."""
    line = memoryview(json.dumps([as_json(edit) for edit in edits]).encode() + b"\n")
    with (folder / JOURNAL).open("ab", buffering=0) as file:
        end = file.tell()
        try:
            while line:
                line = line[file.write(line) :]
            os.fsync(file.fileno())
        except OSError:  # Half a line, as a full disk leaves, would spoil the next one.
            file.truncate(end)
            raise
