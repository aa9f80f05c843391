"""Reading text files and CSV tables as editors and spreadsheets save them."""

import csv
import io
from collections.abc import Callable
from pathlib import Path

from popout.errors import InputError

Row = tuple[int, list[str]]  # A line number, and that line's cells without surrounding spaces.


def read_text(file: Path) -> str:
    """Return the text of a UTF-8 file, without a byte order mark and with "\\n" for every line ending."""
    try:
        text = file.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{file} can't be read: {error.strerror}") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 without a byte order mark decodes, but is full of these.
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8, or from a spreadsheet as `CSV UTF-8`")
    return text


def read_table(file: Path, is_start: Callable[[list[str]], bool]) -> list[Row]:
    """Return a CSV file's rows, from the first one that `is_start` accepts. The list is empty if there is none.

    The delimiter is the first of comma, semicolon and tab that gives such a row. Empty rows are left out.
    """
    text = read_text(file)
    for delimiter in ",;\t":
        reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), list[Row]()
        try:
            for cells in ([cell.strip() for cell in row] for row in reader):
                if any(cells) and (rows or is_start(cells)):
                    rows.append((reader.line_num, cells))
        except csv.Error as error:
            raise InputError(f"{file}, line {reader.line_num}, can't be read as CSV: {error}") from error
        if rows:
            return rows
    return []
