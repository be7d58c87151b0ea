"""Reads lists of names, as flags and label files give them."""

import csv
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from leakgauge.data.tables import Row, is_json, json_values, plain_key, read_lines, read_table, tidy_number
from leakgauge.errors import InputError, Problems, did_you_mean
from leakgauge.limits import MAX_NAMES, check_limit

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".names")
HEADING = re.compile(r"(class|label|category)(es|s)?(_?names?)?|names?|categories")
NUMBER = re.compile(r"(\w+_)?(id|idx|index|no|number)|output|#")
ROWS_ABOVE = 4  # a title and a heading take at most this many


def names_a_file(value: str) -> bool:
    return value.lower().endswith(LIST_SUFFIXES) or os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113


def read_names(value: str | Sequence[str]) -> list[str]:
    """Names from a list, from `a,b,c`, or from a file."""
    return possible_lists(value)[0]


def possible_lists(value: str | Sequence[str]) -> list[list[str]]:
    """Every list of names that the value could mean, the most likely first.

    A file whose first line is `label` may have a heading, or a class of that name. Only the model can tell.
    """
    if not isinstance(value, str):
        return [[name.strip() for name in value]]
    return _read_list(Path(value).expanduser()) if names_a_file(value) else [split_names(value)]


def read_choices(value: str | Sequence[str], known: Sequence[str], option: str) -> list[str]:
    """Reads a list of names that must be among the `known` ones. Letter case and _ for - do not matter."""
    names = list(dict.fromkeys(name.lower().replace("_", "-") for name in read_names(value)))
    if odd := [name for name in names if name not in known]:
        choose = f"choose from {', '.join(known)}"
        raise InputError(*(f"{option} {name}: {choose}.{did_you_mean(name, known)}" for name in odd))
    return names


def split_names(line: str) -> list[str]:
    """Splits a line at commas, semicolons and tabs. A name in quotes may hold a comma."""
    try:
        found = next(csv.reader([re.sub(r"[;\t\r\n]", ",", line)], skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{line[:40]!r} does not start a list of names: {error}.") from None
    return [cell.strip() for cell in found if cell.strip()]


def _read_list(path: Path) -> list[list[str]]:
    """One name on each line, with or without its output's number; one line of names; or JSON."""
    if is_json(text := "".join(read_lines(path))):
        return [names_from_json(next(json_values(text, path)), path)]
    rows = [
        Row(line, [tidy_number(cell) for cell in row if cell]) for line, row in read_table(path, "\t;,").rows
    ]
    check_limit(path, len(rows), "lines of names", MAX_NAMES)
    if not rows:
        raise InputError(f"{path} holds no names. Put one name on each line.")
    if len(rows) == 1:
        return [rows[0].cells]

    # Each reading is the number of rows to skip, and whether the last of those is a heading.
    likely: list[tuple[int, bool]] = []
    unlikely: list[tuple[int, bool]] = []
    for number, row in enumerate(rows[: min(ROWS_ABOVE, len(rows) - 1)]):
        if _may_be_heading(row.cells):
            below_a_title = all(_looks_like_title(rows, above) for above in range(number))
            (likely if below_a_title or len(row.cells) > 1 else unlikely).append((number + 1, True))
    if _stands_apart(rows, 0) or rows[0].cells[-1].endswith(":"):
        likely.append((1, False))
    problems = Problems()
    readings = [
        problems.attempt(_names_in, rows[start:], rows[start - 1].cells if has_heading else None, path)
        for start, has_heading in [*likely, (0, False), *unlikely]
    ]
    if readings[0] is None:
        raise InputError(problems.found[0])
    return [names for names in readings if names]


def _may_be_heading(cells: list[str]) -> bool:
    return any(HEADING.fullmatch(plain_key(cell)) for cell in cells) and not any(map(str.isdecimal, cells))


def _stands_apart(rows: list[Row], number: int) -> bool:
    """Whether a blank line follows this row but not the next row, as under a title."""
    gaps = [below.line - above.line > 1 for above, below in itertools.pairwise(rows[number : number + 3])]
    return gaps == [True, False]


def _looks_like_title(rows: list[Row], number: int) -> bool:
    cells = rows[number].cells
    return _stands_apart(rows, number) or " " in " ".join(cells) or cells[0].endswith(":")


def _names_in(rows: list[Row], heading: list[str] | None, path: Path) -> list[str]:
    if heading and len(heading) > 1:
        keys = list(map(plain_key, heading))
        wanted = [n for n, key in enumerate(keys) if HEADING.fullmatch(key) or NUMBER.fullmatch(key)]
        if short := [row for row in rows if len(row.cells) <= wanted[-1]]:
            raise InputError(f"{path}, line {short[0].line}: it has too few values.")
        if len(wanted) < len(keys):
            rows = [Row(line, [cells[n] for n in wanted]) for line, cells in rows]
    rows = _split_off_numbers(rows)
    numbered = [len(cells) > 1 and (cells[0].isdecimal() or cells[-1].isdecimal()) for _, cells in rows]
    if not any(numbered):
        return [", ".join(cells) for _, cells in rows]
    first = numbered.index(True)  # a title may stand above it
    if first >= ROWS_ABOVE or not all(numbered[first:]):
        odd = rows[first] if first >= ROWS_ABOVE else rows[numbered.index(False, first)]
        raise InputError(f"{path}, line {odd.line}: the file has numbers beside some names only.")
    entries = [cells for _, cells in rows[first:]]
    if all(cells[0].isdecimal() for cells in entries):
        return _by_number([(cells[0], cells[1:]) for cells in entries], path)
    return _by_number([(cells[-1], cells[:-1]) for cells in entries], path)


def _split_off_numbers(rows: list[Row]) -> list[Row]:
    """Splits `0 airplane`, `0: airplane` or `airplane 0` into an output's number and its name.

    A number stays in the name if the numbers are not consecutive (`5 euro`, `10 euro`), or if most of the
    names would be the same without them.
    """
    for pattern in r"(?P<number>\d+)(?:[:.)]| -)?\s+(?P<name>.+)", r"(?P<name>.+?):?\s+(?P<number>\d+)":
        matches = [None if row[0].isdecimal() else re.fullmatch(pattern, ", ".join(row)) for _, row in rows]
        for title in range(min(ROWS_ABOVE, len(rows) - 1)):
            found = [match for match in matches[title:] if match and not match["name"].endswith(",")]
            numbers = sorted(int(match["number"]) for match in found)
            names = {match["name"] for match in found}
            count = len(rows) - title
            is_consecutive = numbers in (list(range(count)), list(range(1, count + 1)))
            if is_consecutive and 2 * len(names) > len(found):
                pairs = zip(rows[title:], found, strict=True)
                return [Row(row.line, [match["number"], match["name"]]) for row, match in pairs]
    return rows


def _by_number(pairs: list[tuple[str, list[str]]], path: object) -> list[str]:
    names = {int(number): ", ".join(name) for number, name in pairs if number.isdecimal()}
    if len(names) < len(pairs) or min(names) > 1 or max(names) - min(names) >= len(names):
        raise InputError(f"{path} has numbers that do not count the outputs from 0 or 1, each once.")
    return [names[number] for number in sorted(names)]


def names_from_json(value: Any, path: object) -> list[str]:
    """A list, an object from numbers to names or the reverse, or a Hugging Face config's `id2label`."""
    if isinstance(value, dict):
        value = value.get("id2label", value)
    if isinstance(value, dict) and value:
        if all(isinstance(item, int) for item in value.values()):
            return _by_number([(str(number), [name]) for name, number in value.items()], path)
        pairs = [(key, item[-1:] if isinstance(item, list) else [item]) for key, item in value.items()]
        if all(name and isinstance(name[0], str) for _, name in pairs):
            return _by_number(pairs, path)
    if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
        return [str(item).strip() for item in value]
    raise InputError(f'{path} must hold names as ["cat", "dog"] or {{"0": "cat", "1": "dog"}}.')
