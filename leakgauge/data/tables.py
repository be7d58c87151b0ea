"""Reads text files and tables as editors and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path

from leakgauge.errors import InputError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_rows(path: Path) -> list[list[str]]:
    """Trimmed cells, without blank rows or the empty columns at the end of a row."""
    lines = [line for line in io.StringIO(read_text(path)) if not line.startswith(("# ", "sep="))]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in unquoted))
    try:
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        ]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}.") from None
    return [row[: max(n for n, cell in enumerate(row) if cell) + 1] for row in rows if any(row)]
