"""Class names: reading them, matching them to folders, and turning them into words for a judge."""

import csv
import difflib
import os
import re
import unicodedata
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from leakgauge.data.tables import read_text
from leakgauge.errors import InputError, Problems, first_few

LIST_SUFFIXES = (".txt", ".csv", ".names")


def names_a_file(value: str) -> bool:
    return value.lower().endswith(LIST_SUFFIXES) or os.path.isfile(Path(value).expanduser())  # noqa: PTH113


def read_names(value: str | Sequence[str]) -> list[str]:
    """Names from a list, from `a,b,c`, or from a file with one on each line."""
    if not isinstance(value, str):
        return [name.strip() for name in value]
    if names_a_file(value):
        return _read_list(Path(value).expanduser())
    return _cells(value)


def _cells(line: str) -> list[str]:
    cells = next(csv.reader([re.sub(r"[;\t\r\n]", ",", line)], skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _read_list(path: Path) -> list[str]:
    text = read_text(path)
    lines = [line for line in text.splitlines() if not line.startswith(("# ", "sep="))]
    rows = [cells for line in lines if (cells := _cells(line))]
    if not rows or "\0" in text:
        raise InputError(f"{path} holds no names as UTF-8 text. Put one name on each line.")
    if len(rows) == 1:
        return rows[0]
    if numbered := next((row for row in rows if len(row) > 1 and any(map(str.isdecimal, row))), None):
        raise InputError(
            f"{path} has a column of numbers ({', '.join(numbered)}). Give only names, in order."
        )
    return [", ".join(row) for row in rows]


def readable(name: str) -> str:
    """Words for a judge: `001.Black_footed_Albatross` gives `black footed albatross`."""
    first = unicodedata.normalize("NFC", name).split(",")[0]  # ImageNet lists synonyms after a comma
    unnumbered = re.sub(r"^\d+[._]\s*(?=\D)", "", first.strip())
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", unnumbered)
    return " ".join(words.lower().split()) or name


def label_columns(names: list[str]) -> tuple[list[str], list[int]]:
    """The distinct labels as the judges read them, and each output's place among them."""
    places = {label: place for place, label in enumerate(dict.fromkeys(map(readable, names)))}
    return list(places), [places[readable(name)] for name in names]


def find_outputs(wanted: Sequence[str], names: Sequence[str] | None, outputs: int) -> list[int]:
    """The outputs that `--classes` means, by name or by index."""
    problems, found = Problems(), []
    for name in wanted:
        matches = _matches(name, names or [])
        if len(matches) == 1:
            found += matches
        elif matches:
            problems.add(f"--classes: {name!r} names the outputs {matches}. Give the index instead.")
        elif name.isdecimal() and int(name) < outputs:
            found.append(int(name))
        else:
            near = difflib.get_close_matches(readable(name), [readable(known) for known in names or []])
            hint = (
                f"Did you mean {near[0]!r}?" if near else f"Give a name, or an index from 0 to {outputs - 1}."
            )
            problems.add(f"--classes: the model has no class {name!r}. {hint}")
    if problems.found:
        raise problems.error()
    return sorted(set(found))


def match_folders(folders: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """Each class folder's output: by name, or by position where no name says otherwise."""
    matches = [_matches(folder, names) for folder in folders]
    by_name = {index: found[0] for index, found in enumerate(matches) if len(found) == 1}
    if len(set(by_name.values())) == len(folders):
        return by_name
    if len(folders) == len(names) and all(index == output for index, output in by_name.items()):
        return {index: index for index in range(len(folders))}
    unmatched = [folder for index, folder in enumerate(folders) if index not in by_name] or list(folders)
    raise InputError(
        f"These class folders do not match one of the model's {len(names)} labels each: "
        f"{first_few(unmatched)}. Rename them, or pass --labels with the folders' names in output order."
    )


def _matches(wanted: str, names: Sequence[str]) -> list[int]:
    exact = [index for index, name in enumerate(names) if name == wanted]
    words = readable(wanted)
    return exact or [index for index, name in enumerate(names) if readable(name) == words]


def vocabulary() -> list[str]:
    """Everyday things that a picture can show: what an attacker with no hint would try."""
    text = files("leakgauge.data").joinpath("vocabulary.txt").read_text(encoding="utf-8")
    return sorted({word for line in text.splitlines() if not line.startswith("#") for word in _cells(line)})
