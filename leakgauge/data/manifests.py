"""Reads manifests: lists of image files and their labels, as CSV or JSON."""

import unicodedata
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from leakgauge.addresses import cache_folder
from leakgauge.data.splits import Split, Unlabelled, split_of
from leakgauge.data.tables import (
    FILE_KEYS,
    Row,
    first_value,
    json_records,
    plain_key,
    read_table,
    tidy_number,
)
from leakgauge.data.walking import folders_in, image_files, is_image_name
from leakgauge.errors import NO_MULTI_LABEL, InputError, first_few
from leakgauge.limits import MAX_FILES, check_limit

SUFFIXES = (".csv", ".jsonl", ".tsv")  # of a manifest that is named for its split, such as train.csv
USUAL_NAMES = ("metadata.jsonl", "metadata.csv", "_classes.csv")  # Hugging Face's, and Roboflow's
ID_KEYS = (*FILE_KEYS, "image_id", "id_code", "img", "id")
LABEL_KEYS = (
    "label",
    "class",
    "category",
    "class_name",
    "label_name",
    "labels",
    "target",
    "class_id",
    "class_index",
)
SPLIT_KEYS = ("split", "set", "subset", "partition")
PERSON_KEYS = ("person", "person_id")
NOT_LABELS = {*SPLIT_KEYS, "caption", "captions", "text"}
FORMS = "Give the columns file and label, and split where it lists more than one."


class Entry(NamedTuple):
    place: str  # such as `line 7`
    file: str
    label: str  # empty where it has none
    split: str  # in lower case: its own column, or else the file's first folder
    person: str = ""


class Manifest(NamedTuple):
    path: Path
    entries: list[Entry]
    order: list[str] | None = None  # of the classes, where each has a column

    @property
    def has_labels(self) -> bool:
        return any(entry.file and entry.label for entry in self.entries)

    def split(self, names: tuple[str, ...] | None = None) -> Split:
        """The files of the splits with these names, or all."""
        entries = [entry for entry in self.entries if names is None or entry.split in names]
        if not any(entry.label for entry in entries):
            subject = f"The split {names[0]} of {self.path}" if names else self.path
            raise Unlabelled(f"{subject} lists no images with labels. {FORMS}")
        finder = _FileFinder(self.path, entries)
        spellings: dict[str, str] = {}  # labels that differ only in letter case take the first spelling
        listed: dict[Path, str] = {}
        people: dict[Path, str] = {}
        for entry in entries:
            if not entry.file or not entry.label:
                lacks = "a label" if entry.file else "a file"
                raise InputError(f"{self.path}, {entry.place}: it lacks {lacks}. {FORMS}")
            label = entry.label
            if not self.order:
                label = spellings.setdefault(label.casefold(), tidy_number(label))
            if (other := listed.setdefault(file := finder.find(entry), label)) != label:
                problem = f"it lists {entry.file} twice, as {other} and {label}."
                raise InputError(f"{self.path}, {entry.place}: {problem}")
            if entry.person and people.setdefault(file, entry.person) != entry.person:
                problem = f"it lists {entry.file} twice, for two people. Name one for each image."
                raise InputError(f"{self.path}, {entry.place}: {problem}")
        return replace(split_of(list(listed.items()), self.order), people=people)


def find_manifest(path: Path) -> Manifest | None:
    """Reads a manifest file, or the usual one in a folder. A folder's is ignored if it has no labels."""
    if path.is_file():
        return _read_manifest(path)
    found = (_read_manifest(path / name) for name in USUAL_NAMES if (path / name).is_file())
    return next((manifest for manifest in found if manifest.has_labels), None)


def _read_manifest(path: Path) -> Manifest:
    if (records := json_records(path, "label")) is None:
        entries, order = _table_entries(path)
    else:
        entries, order = [_entry(place, fields) for place, fields in records], None
    check_limit(path, len(entries), "entries", MAX_FILES)
    splits: dict[str, str] = {}
    for entry in entries:
        # Ids start again in each split, but a file's name means one file.
        if is_image_name(entry.file) and (other := splits.setdefault(entry.file, entry.split)) != entry.split:
            problem = f"it lists {entry.file} twice, in {other} and {entry.split}."
            raise InputError(f"{path}, {entry.place}: {problem}")
    return Manifest(path, entries, order)


def _entry(place: str, fields: dict[str, object]) -> Entry:
    def field(keys: tuple[str, ...]) -> str:
        value = first_value(fields, keys)
        return str(value).strip() if isinstance(value, str | int | float) else ""

    file = field(ID_KEYS).replace("\\", "/")
    folders = PurePosixPath(file).parts[:-1]
    split = field(SPLIT_KEYS) or (folders[0] if folders else "")
    return Entry(place, file, field(LABEL_KEYS), split.lower(), tidy_number(field(PERSON_KEYS)))


def _table_entries(path: Path) -> tuple[list[Entry], list[str] | None]:
    heading, column, rows = _below_heading(read_table(path).rows)
    keys = [*map(plain_key, heading)]
    if len(keys) <= 2 and NOT_LABELS.isdisjoint(keys) and all(len(row.cells) <= 2 for row in rows[:1]):
        keys = ["label", "label"]  # of two columns, whichever does not hold the files holds the labels
    keys = [*keys[:column], "image", *keys[column + 1 :]]
    one_hot = _one_hot_columns(keys, rows)
    entries = []
    for line, cells in rows:
        entry = _entry(f"line {line}", dict(zip(keys, cells, strict=False)))
        if one_hot:
            marked = [heading[n] for n in one_hot if _flag(cells, n) in ("1", "true")]
            if len(marked) > 1:
                problem = f"{entry.file} has the classes {first_few(marked)}. {NO_MULTI_LABEL}"
                raise InputError(f"{path}, line {line}: {problem}")
            entry = entry._replace(label="".join(marked))
            if any(keys[n] in PERSON_KEYS for n in one_hot):  # it is a class
                entry = entry._replace(person="")
        entries.append(entry)
    return entries, [heading[n] for n in one_hot] or None


def _below_heading(rows: list[Row]) -> tuple[list[str], int, list[Row]]:
    """The heading, which may be empty, the column of the files, and the rows of the files."""
    for number, row in enumerate(rows):
        if (column := next((n for n, cell in enumerate(row.cells) if is_image_name(cell)), None)) is not None:
            heading = rows[number - 1].cells if number and len(rows[number - 1].cells) > 1 else []
            return heading, column, [row for row in rows[number:] if row.cells != heading]
    # Kaggle gives ids without an ending, so only a heading can show their column.
    for number, row in enumerate(rows[:4]):
        keys = list(map(plain_key, row.cells))
        if key := next((key for key in ID_KEYS if key in keys), None):
            return row.cells, keys.index(key), [each for each in rows[number:] if each.cells != row.cells]
    return [], 0, []


def _flag(cells: list[str], column: int) -> str:
    return tidy_number(cells[column]).lower() if column < len(cells) else ""


def _one_hot_columns(keys: list[str], rows: list[Row]) -> list[int]:
    """The class columns of a table that has one of 0 and 1 for each class. A class may be called `label`."""
    others = [n for n, key in enumerate(keys) if key not in (*ID_KEYS, *SPLIT_KEYS)]
    flags = [n for n in others if all(_flag(row.cells, n) in ("0", "1", "true", "false", "") for row in rows)]
    has_label = any(keys[n] in LABEL_KEYS for n in others)
    is_one_each = all(sum(_flag(row.cells, n) == "1" for n in flags) == 1 for row in rows)
    return flags if len(flags) > 1 and (not has_label or (flags == others and is_one_each)) else []


class _FileFinder:
    """Finds each entry's file: beside the manifest, or in a folder such as `train/` or `images/` beside it.

    An entry may differ from its file in letter case, and may lack the file's ending.
    """

    def __init__(self, manifest: Path, entries: list[Entry]) -> None:
        self.manifest = manifest
        beside = {folder.name.casefold(): folder for folder in folders_in(manifest.parent)}
        stems = [manifest.stem.casefold(), *(entry.split for entry in entries[:1])]
        named = [beside[name] for stem in stems for name in (stem, f"{stem}_images") if name in beside]
        self.folders = [*named, manifest.parent]
        if "images" in beside:
            self.folders.append(beside["images"])
        holding = (
            path for path in self.folders if any((path / each.file).is_file() for each in entries[:20])
        )
        self.image_folder = next(holding, manifest.parent)

    def find(self, entry: Entry) -> Path:
        name = Path(entry.file).expanduser() if entry.file.startswith("~/") else Path(entry.file)
        leads_out = name.is_absolute() or ".." in name.parts
        if leads_out and self.manifest.is_relative_to(cache_folder() / "copies"):
            raise InputError(
                f"{self.manifest.name} is from a bucket, and its entry {entry.file} leads out of its folder."
            )
        if is_image_name(entry.file) and (leads_out or (self.image_folder / name).exists()):
            return self.image_folder / name
        wanted = _folded(tidy_number(name.as_posix()))
        found = next((listing[wanted] for listing in self._listings if wanted in listing), [])
        if len(found) == 1:
            return found[0]
        if found:
            problem = f"could be {first_few([file.name for file in found])}. Write its whole name"
        elif is_image_name(entry.file):
            return self.image_folder / name  # it will be counted as unreadable
        else:
            problem = f"names no image in {first_few([str(folder) for folder in self.folders])}"
        raise InputError(f"{self.manifest}, {entry.place}: {entry.file[:200]!r} {problem}.")

    @cached_property
    def _listings(self) -> list[dict[str, list[Path]]]:
        listings = []
        for folder in self.folders:
            listing = defaultdict(list)
            for file, _ in image_files([folder]):
                for name in file.relative_to(folder), file.relative_to(folder).with_suffix(""):
                    listing[_folded(name.as_posix())].append(file)
            listings.append(dict(listing))
        return listings


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
