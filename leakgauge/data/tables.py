"""Reads text files, tables and JSON as editors and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from leakgauge.data.walking import SUFFIXES
from leakgauge.errors import InputError
from leakgauge.limits import MAX_TEXT_BYTES, check_limit

FILE_KEYS = (
    "image",
    "file_name",
    "filename",
    "file",
    "path",
    "image_path",
    "image_name",
    "filepath",
    "file_path",
)
IMAGE_ENDING = re.compile(rf"({'|'.join(map(re.escape, sorted(SUFFIXES)))})\b(#\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]  # trimmed, and without the empty ones at the end


class Table(NamedTuple):
    rows: list[Row]  # without the blank ones
    delimiter: str


def read_lines(path: Path) -> list[str]:
    """The lines of a UTF-8 file. Comments, code fences and a spreadsheet's `sep=` line become blank."""
    try:
        check_limit(path, path.stat().st_size, "bytes", MAX_TEXT_BYTES)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return ["\n" if line.startswith(("# ", "// ", "```", "sep=")) else line for line in io.StringIO(text)]


def read_table(path: Path, delimiters: str = "\t;|,") -> Table:
    lines = read_lines(path)
    delimiter = _choose_delimiter(lines[:1000], delimiters)
    # One more line shows a quote that is still open at the end of the file.
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    rows, done = [], 0
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if reader.line_num > done + 1 and _swallows_rows(lines[done : reader.line_num], delimiter):
                raise csv.Error
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(done + 1, cells))
            done = reader.line_num
    except csv.Error:
        raise InputError(
            f"{path}, line {done + 1}: a quote opens and is never closed, or a cell is far too long. Close "
            'the quote. Inside a quoted cell, write a quote as "".'
        ) from None
    return Table(rows, delimiter)


def _choose_delimiter(lines: list[str], delimiters: str) -> str:
    """The mark that most often follows an image's name. Ties go to the commonest, and then the earliest."""
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    after_images = [
        line[found.end() :].lstrip('" ')[:1] for line in lines if (found := IMAGE_ENDING.search(line))
    ]
    firsts = [next((mark for mark in line if mark in delimiters), "") for line in unquoted]

    def evidence(mark: str) -> tuple[int, int, int]:
        return after_images.count(mark), sum(mark in line for line in unquoted), firsts.count(mark)

    return max(delimiters, key=evidence)


def _swallows_rows(lines: list[str], delimiter: str) -> bool:
    """Whether a quoted cell that spans these lines is a mistake: it never ends, or holds other rows."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return sum(bool(IMAGE_ENDING.search(line)) for line in lines) > 1


def tidy_number(cell: str) -> str:
    """Turns `3.0`, as a spreadsheet may write a whole number, into `3`."""
    return re.sub(r"^(\d+)\.0+$", r"\1", cell)


def is_json(text: str) -> bool:
    return re.match(r'\s*(\{\s*["}]|\[\s*["{\]\[])', text) is not None


def json_values(text: str, path: Path) -> Iterator[Any]:
    """One value, or one after another as in JSON Lines."""
    decoder, space = json.JSONDecoder(), re.compile(r"\s*")
    end = len(text) - len(text.lstrip())
    while end < len(text):
        try:
            value, end = decoder.raw_decode(text, end)
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not valid JSON at line {error.lineno}: {error.msg}.") from None
        except RecursionError, ValueError:
            raise InputError(f"{path} has JSON that is nested too deeply, or too long a number.") from None
        end = gap.end() if (gap := space.match(text, end)) else end
        yield value


def json_records(path: Path, column: str) -> list[tuple[str, dict[str, Any]]] | None:
    """Each record of a JSON file with its place, such as `entry 3`, or None if the file is not JSON.

    The file holds records, lists of them, or objects that map file names to the value of `column`.
    """
    text = "".join(read_lines(path))
    if not is_json(text):
        return None
    records: list[tuple[str, dict[str, Any]]] = []
    for value in json_values(text, path):
        if isinstance(value, dict) and all("." in key for key in value):
            value = [{"image": file, column: item} for file, item in value.items()]
        for record in value if isinstance(value, list) else [value]:
            fields = {plain_key(key): record[key] for key in record} if isinstance(record, dict) else {}
            records.append((f"entry {len(records) + 1}", fields))
    return records


def plain_key(key: object) -> str:
    """Turns a heading such as `File name` into `file_name`."""
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def first_value(record: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """The value under the first of the keys that the record has, or None."""
    return next((record[key] for key in keys if key in record), None)
