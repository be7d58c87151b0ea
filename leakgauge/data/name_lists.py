"""Reads lists of names, as flags and label files give them."""

import csv
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from leakgauge.data.tables import is_json, json_values, plain_key, read_lines, whole
from leakgauge.errors import InputError, did_you_mean

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".names")
HEADING = re.compile(r"(class|label|category)(es|s)?(_?names?)?|names?|categories")
NUMBER = re.compile(r"(\w+_)?(id|idx|index|no|number)|output|#")
ROWS_ABOVE = 4  # a title and a heading take at most this many


def names_a_file(value: str) -> bool:
    return value.lower().endswith(LIST_SUFFIXES) or os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113


def read_names(value: str | Sequence[str]) -> list[str]:
    """Names from a list, from `a,b,c`, or from a file."""
    if not isinstance(value, str):
        return [name.strip() for name in value]
    return _read_list(Path(value).expanduser()) if names_a_file(value) else cells(value)


def read_choices(value: str | Sequence[str], known: Sequence[str], option: str) -> list[str]:
    """Distinct names from among the `known` ones, in any letter case and with _ for -."""
    names = list(dict.fromkeys(name.lower().replace("_", "-") for name in read_names(value)))
    if odd := [name for name in names if name not in known]:
        choose = f"choose from {', '.join(known)}"
        raise InputError(*(f"{option} {name}: {choose}.{did_you_mean(name, known)}" for name in odd))
    return names


def cells(line: str) -> list[str]:
    try:
        found = next(csv.reader([re.sub(r"[;\t\r\n]", ",", line)], skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{line[:40]!r} does not start a list of names: {error}.") from None
    return [cell.strip() for cell in found if cell.strip()]


def _read_list(path: Path) -> list[str]:
    """One name on each line, with or without its output's number; one line of names; or JSON."""
    lines = read_lines(path)
    if is_json(text := "".join(lines)):
        return _from_json(next(json_values(text, path)), path)
    rows = [list(map(whole, row)) for line in lines if (row := cells(re.sub(r"^(\d+): ", r"\1,", line)))]
    if headings := [n for n, row in enumerate(rows[:ROWS_ABOVE]) if _is_heading(row, len(rows))]:
        heading, rows = list(map(plain_key, rows[headings[-1]])), rows[headings[-1] + 1 :]
        wanted = [n for n, key in enumerate(heading) if HEADING.fullmatch(key) or NUMBER.fullmatch(key)]
        if len(heading) > 1 and (short := [row for row in rows if len(row) <= wanted[-1]]):
            raise InputError(f"{path} has a row with too few values: {', '.join(short[0])}.")
        rows = [[row[n] for n in wanted] for row in rows] if len(wanted) < len(heading) else rows
    if not rows:
        raise InputError(f"{path} holds no names. Put one name on each line.")
    if len(rows) == 1 and not headings:
        return rows[0]
    numbered = [len(row) > 1 and (row[0].isdecimal() or row[-1].isdecimal()) for row in rows]
    if not any(numbered):
        return [", ".join(row) for row in rows]
    first = numbered.index(True)
    if first >= ROWS_ABOVE or not all(numbered[first:]):
        raise InputError(f"{path} has numbers beside some names only ({', '.join(rows[first])}).")
    leads = all(row[0].isdecimal() for row in rows[first:])
    return _in_order([(row[0], row[1:]) if leads else (row[-1], row[:-1]) for row in rows[first:]], path)


def _is_heading(row: list[str], rows: int) -> bool:
    """A single line is a list of names, unless it holds nothing but headings."""
    known = [bool(HEADING.fullmatch(key) or NUMBER.fullmatch(key)) for key in map(plain_key, row)]
    return any(HEADING.fullmatch(plain_key(cell)) for cell in row) and (rows > 1 or all(known))


def _in_order(pairs: list[tuple[str, list[str]]], path: Path) -> list[str]:
    names = {int(number): ", ".join(name) for number, name in pairs if number.isdecimal()}
    if len(names) < len(pairs) or min(names) > 1 or max(names) - min(names) >= len(names):
        raise InputError(f"{path} has numbers that do not count the outputs from 0 or 1, each once.")
    return [names[number] for number in sorted(names)]


def _from_json(value: Any, path: Path) -> list[str]:
    """A list, an object from numbers to names or the reverse, or a Hugging Face config's `id2label`."""
    if isinstance(value, dict) and isinstance(value := value.get("id2label", value), dict) and value:
        if all(isinstance(item, int) for item in value.values()):
            return _in_order([(str(number), [name]) for name, number in value.items()], path)
        pairs = [(key, item[-1:] if isinstance(item, list) else [item]) for key, item in value.items()]
        if all(name and isinstance(name[0], str) for _, name in pairs):
            return _in_order(pairs, path)
    if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
        return [str(item).strip() for item in value]
    raise InputError(f'{path} must hold names as ["cat", "dog"] or {{"0": "cat", "1": "dog"}}.')
