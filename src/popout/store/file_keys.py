"""Knowing files by their content, without reading again those that haven't changed."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from popout.errors import InputError, OnError
from popout.io.files import file_sha256

KEY_DIGITS = 15  # Of a SHA-256 in hexadecimal. They fit a signed 64-bit integer.
SAVE_EVERY = 200  # Files that are hashed between two commits.
BUSY_SECONDS = 120  # How long to wait for another process's commit.
# A key is released when a path stops having it. It stays listed until the index has dealt with that.
TABLES = """
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, key INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS released (key INTEGER PRIMARY KEY);
"""


def file_key(path: Path) -> int:
    """Return the key of a file's content: the start of its SHA-256."""
    return int(file_sha256(path)[:KEY_DIGITS], 16)


class FileKeys:
    """A SQLite table of each absolute path's size, times and key. It only saves work, and is made again if damaged."""

    def __init__(self, database: Path) -> None:
        self._database = database

    def remembered(self, inputs: Iterable[Path]) -> dict[bytes, tuple[str, int]]:
        """Return the stamp and the key that each of these files, or each file below these folders, last had."""
        known: dict[bytes, tuple[str, int]] = {}
        with self._connected() as database:
            for path in map(absolute_bytes, inputs):
                prefix = os.path.join(path, b"")  # noqa: PTH118 (of bytes)
                bounds = path, prefix, prefix[:-1] + bytes([prefix[-1] + 1])
                rows = database.execute("SELECT * FROM files WHERE path = ? OR (path >= ? AND path < ?)", bounds)
                known |= {name: (stamp, key) for name, stamp, key in rows}
        return known

    def refresh(self, inputs: Sequence[Path], files: Iterable[Path], on_error: OnError) -> list[int | None]:
        """Return the key of each of the `files`, or None if it can't be read, and forget deleted files of `inputs`."""
        known, keys, changed = self.remembered(inputs), list[int | None](), list[tuple[bytes, str, int]]()
        for file in files:
            name = absolute_bytes(file)
            try:
                status = file.stat()
                stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                old_stamp, key = known.pop(name, ("", 0))
                if stamp != old_stamp:
                    changed.append((name, stamp, key := file_key(file)))
                keys.append(key)
            except OSError as error:
                on_error(InputError(f"{file} can't be read: {error.strerror}"))
                keys.append(None)
            if len(changed) >= SAVE_EVERY:
                self._replace([name for name, _, _ in changed], changed)
                changed = []
        deleted = [name for name in known if not os.path.exists(name)]  # noqa: PTH110 (of bytes)
        self._replace([*deleted, *(name for name, _, _ in changed)], changed)
        return keys

    @contextmanager
    def orphans(self) -> Iterator[set[int]]:
        """Give the released keys that no file has any more. They are given again unless the block succeeds."""
        released, held = set[int](), set[int]()
        with self._connected() as database:
            if released := {key for (key,) in database.execute("SELECT key FROM released")}:
                holders = database.execute("SELECT path, key FROM files WHERE key IN released")
                held = {key for name, key in holders if os.path.exists(name)}  # noqa: PTH110 (of bytes)
        yield released - held
        with self._connected() as database:
            database.executemany("DELETE FROM released WHERE key = ?", zip(released))

    def _replace(self, names: list[bytes], rows: list[tuple[bytes, str, int]]) -> None:
        with self._connected() as database:
            database.executemany("INSERT OR IGNORE INTO released SELECT key FROM files WHERE path = ?", zip(names))
            database.executemany("DELETE FROM files WHERE path = ?", zip(names))
            database.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", rows)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Give a transaction. If the database proves damaged it is emptied, and the rest of the block is skipped."""
        try:
            with closing(self._opened()) as database, database:
                yield database
        except sqlite3.OperationalError as error:
            raise InputError(f"{self._database} can't be used: {error}") from error
        except sqlite3.DatabaseError:
            self._database.unlink(missing_ok=True)

    def _opened(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._database, timeout=BUSY_SECONDS)
        try:
            database.executescript(TABLES)
        except sqlite3.DatabaseError as error:
            database.close()
            if isinstance(error, sqlite3.OperationalError):
                raise
            self._database.unlink()
            return self._opened()
        return database


def absolute_bytes(path: Path) -> bytes:
    """Return a path as the table has it. Links are not resolved, and the name needn't be valid UTF-8."""
    return os.fsencode(os.path.abspath(path))  # noqa: PTH100
