"""Reads the captions that a model was trained on, from JSON Lines, JSON, CSV or tab-separated text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from leakgauge.data.tables import FILE_KEYS, first_value, json_records, plain_key, read_table
from leakgauge.data.walking import is_image_name
from leakgauge.errors import InputError, first_few

TEXT_KEYS = ("caption", "captions", "text")
FORMS = (
    'Give lines such as {"image": "1.jpg", "caption": "A dog."}, or a CSV with the columns image and caption.'
)


def read_captions(path: Path, images: Sequence[Path]) -> list[list[str]]:
    """The captions of each image, which may be none. An entry names its image by the end of its path."""
    image_parts = [_parts(str(image.absolute())) for image in images]
    rows_by_name = defaultdict(list)
    for row, parts in enumerate(image_parts):
        rows_by_name[parts[-1].casefold()].append(row)
    if not (entries := list(_entries(path))):
        raise InputError(f"{path} holds no captions. {FORMS}")

    found: list[list[str]] = [[] for _ in images]
    for file, caption in entries:
        wanted = _parts(file)
        shared = {
            row: _shared_ending(wanted, image_parts[row]) for row in rows_by_name[wanted[-1].casefold()]
        }
        longest = max(shared.values(), default=None)
        best = [row for row in shared if shared[row] == longest]
        if len(best) > 1 and len({images[row].read_bytes() for row in best}) > 1:
            places = first_few(["/".join(images[row].parts[-2:]) for row in best])
            raise InputError(f"{path}: {file} could be {places}. Write the folder before the name.")
        for row in best:
            if caption not in found[row]:
                found[row].append(caption)
    return found


def _parts(file: str) -> list[str]:
    return re.split(r"[/\\]", unicodedata.normalize("NFC", file))


def _shared_ending(wanted: list[str], parts: list[str]) -> tuple[int, int]:
    """How many of the last parts of two paths agree in any letter case, and how many of those exactly."""
    alike = exact = 0
    for one, other in zip(reversed(wanted), reversed(parts), strict=False):
        if one.casefold() != other.casefold():
            break
        alike, exact = alike + 1, exact + (one == other)
    return alike, exact


def _file_name(cell: str) -> str:
    """Flickr8k numbers an image's captions as `1.jpg#0`."""
    return re.sub(r"#\d+$", "", cell.strip())


def _entries(path: Path) -> Iterator[tuple[str, str]]:
    records = json_records(path, "caption")
    for place, fields in _table_records(path) if records is None else records:
        file, captions = first_value(fields, FILE_KEYS), first_value(fields, TEXT_KEYS)
        captions = captions if isinstance(captions, list) else [captions]
        if not all(isinstance(value, str) for value in (file, *captions)):
            raise InputError(f"{path}, {place}: it lacks an image's name or a caption. {FORMS}")
        for caption in filter(str.strip, captions):
            yield _file_name(str(file)), " ".join(caption.split())


def _table_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    rows, delimiter = read_table(path)
    heading = ["image", "caption"]
    for number, row in enumerate(rows):  # skip any title, up to the heading or the first image
        if not set(FILE_KEYS).isdisjoint(map(plain_key, row.cells)):
            heading, rows = [plain_key(cell) for cell in row.cells], rows[number + 1 :]
            break
        if any(is_image_name(_file_name(cell)) for cell in row.cells):
            rows = rows[number:]
            break
    # A caption in the last column may hold the delimiter without quotes.
    last = len(heading) - 1
    separator = delimiter if delimiter == "\t" else f"{delimiter} "
    for line, cells in rows:
        cells = [*cells[:last], separator.join(filter(None, cells[last:]))]
        yield f"line {line}", dict(zip(heading, cells, strict=False))
