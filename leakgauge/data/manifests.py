"""Reads lists of image files and their labels: a CSV, or a Hugging Face `metadata.jsonl`."""

from pathlib import Path
from typing import NamedTuple

from leakgauge.addresses import cache_folder
from leakgauge.data.tables import (
    FILE_KEYS,
    is_json,
    json_rows,
    plain_key,
    read_lines,
    read_rows,
    whole,
    with_plain_keys,
)
from leakgauge.data.walking import is_image_name
from leakgauge.errors import InputError
from leakgauge.limits import MAX_FILES, check_limit

SUFFIXES = (".csv", ".jsonl", ".tsv", ".json")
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
NOT_LABELS = {*SPLIT_KEYS, "caption", "captions", "text"}
FORMS = "Give the columns file and label, and split where it lists more than one."


class Listed(NamedTuple):
    path: Path
    label: str
    split: str  # in lower case: its own column, or else the file's first folder


def find_manifest(folder: Path) -> Path | None:
    """One without labels, such as a list of captions, leaves the classes to the folders."""
    for path in folder / "metadata.jsonl", folder / "metadata.csv":
        if (
            path.is_file()
            and (entries := _entries(path))
            and _field(entries[0], LABEL_KEYS)
            and _field(entries[0], FILE_KEYS)
        ):
            return path
    return None


def read_manifest(path: Path) -> list[Listed]:
    """Paths are relative to the manifest, or to the folder beside it that has its name."""
    entries, listed = _entries(path), dict[Path, Listed]()
    check_limit(path, len(entries), "entries", MAX_FILES)
    spelling: dict[str, str] = {}
    for entry in entries:
        file, label = _field(entry, FILE_KEYS).replace("\\", "/"), _field(entry, LABEL_KEYS)
        if not file or not label:
            raise InputError(
                f"{path} has an entry without {f'a label: {file}' if file else 'a file'}. {FORMS}"
            )
        if not is_image_name(file):
            raise InputError(f"{path} lists {file!r}, which is not an image file's whole name.")
        name = Path(file).expanduser() if file.startswith("~/") else Path(file)
        if (name.is_absolute() or ".." in name.parts) and path.is_relative_to(cache_folder() / "copies"):
            raise InputError(f"{path.name} is from a bucket, and its entry {file} leads out of its folder.")
        split = _field(entry, SPLIT_KEYS).lower() or (name.parts[0].lower() if len(name.parts) > 1 else "")
        new = Listed(name, spelling.setdefault(label.casefold(), whole(label)), split)
        if (old := listed.setdefault(name, new)) != new:
            raise InputError(
                f"{path} lists {file} twice, as {old.label} {old.split} and {new.label} {new.split}."
            )
    if not listed:
        raise InputError(f"{path} lists no images. {FORMS}")
    beside = path.with_suffix("")
    folder = beside if any((beside / name).exists() for name in list(listed)[:20]) else path.parent
    return [entry._replace(path=folder / entry.path) for entry in listed.values()]


def _field(entry: dict[str, object], keys: tuple[str, ...]) -> str:
    value = next((entry[key] for key in keys if key in entry), None)
    return str(value).strip() if isinstance(value, str | int | float) else ""


def _entries(path: Path) -> list[dict[str, object]]:
    if is_json(text := "".join(read_lines(path))):
        return [
            with_plain_keys(row) if isinstance(row, dict) else {} for row in json_rows(text, path, "label")
        ]
    rows = read_rows(path)
    # A title and a heading may stand above the first row that names an image.
    first = next((n for n, row in enumerate(rows) if any(map(is_image_name, row))), None)
    if first is None:
        return []
    column = next(n for n, cell in enumerate(rows[first]) if is_image_name(cell))
    heading = rows[first - 1] if first and len(rows[first - 1]) > 1 else []
    if len(rows[first]) == 2 and len(heading) <= 2 and NOT_LABELS.isdisjoint(map(plain_key, heading)):
        heading = ["label", "label"]
    heading = [*heading[:column], "image", *heading[column + 1 :]]
    return [
        with_plain_keys(dict(zip(heading, row, strict=False)))
        for row in rows[first:]
        if row != rows[first - 1] or not first
    ]
