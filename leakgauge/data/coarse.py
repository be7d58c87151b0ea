"""A map from fine classes to coarse ones, such as from each model of tank to `tank`."""

import difflib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from leakgauge.data.folders import Dataset
from leakgauge.data.labels import readable
from leakgauge.data.name_lists import ROWS_ABOVE, names_a_file, read_names
from leakgauge.data.tables import read_table
from leakgauge.errors import InputError, first_few

LEFT_OUT = "-"


def read_coarse(given: str | Mapping[str, str]) -> dict[str, str]:
    """Reads a mapping, `fine=coarse,...` or a CSV file. The fine names are made `readable`."""
    if not isinstance(given, str):
        rows = list(map(list, given.items()))
    elif "=" in given and not names_a_file(given):
        rows = [[name.strip() for name in pair.split("=")] for pair in read_names(given)]
    else:
        rows = _below_heading([row.cells for row in read_table(Path(given).expanduser()).rows])
    found: dict[str, str] = {}
    for row in rows:
        if len(row) != 2 or not all(row):
            raise InputError(
                f"--coarse: {', '.join(row)!r} is not a fine class and its coarse one. To leave a class "
                f"out, give {LEFT_OUT} as its coarse one."
            )
        if found.setdefault(readable(row[0]), row[1]) != row[1]:
            raise InputError(f"--coarse gives {row[0]!r} two coarse classes.")
    return found


def _below_heading(rows: list[list[str]]) -> list[list[str]]:
    """The (fine, coarse) rows: from the columns that a heading names, or else all rows below any title."""
    for number, row in enumerate(rows[:ROWS_ABOVE]):
        columns = [
            n for word in ("fine", "coarse") for n, cell in enumerate(row) if cell.lower().startswith(word)
        ]
        if len(columns) == 2:
            return [[row[n] for n in columns if n < len(row)] for row in rows[number + 1 :]]
    return list(itertools.dropwhile(lambda row: len(row) == 1, rows))


def coarse_names(fine: list[str], mapping: dict[str, str]) -> list[str]:
    """The coarse name of each fine class. Every class needs an entry; entries for no class are ignored."""
    if lacking := [name for name in fine if readable(name) not in mapping]:
        near = difflib.get_close_matches(readable(lacking[0]), mapping, n=1)
        hint = f" (but one for {near[0]!r})" if near else ""
        advice = f"Add each, with {LEFT_OUT} to leave it out."
        raise InputError(f"--coarse has no entry for {first_few(lacking)}{hint}. {advice}")
    spelling = {readable(name): name for name in reversed(mapping.values())}
    return [spelling[readable(mapping[readable(name)])] for name in fine]


def merged(data: Dataset, mapping: dict[str, str]) -> Dataset:
    """The same images under their coarse classes, which sort as folders would."""
    names = coarse_names(data.classes, mapping)
    classes = sorted(set(names) - {LEFT_OUT})
    new = {fine: classes.index(name) for fine, name in enumerate(names) if name != LEFT_OUT}
    if not (coarse := data.relabel(classes, new)).train:
        raise InputError("--coarse leaves out every class that has training images.")
    return replace(coarse, held_out_only=())
