"""Reads the captions that a model was trained on, from JSON Lines, JSON, CSV or tab-separated text."""

import csv
import io
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from leakgauge.data.tables import read_text
from leakgauge.errors import InputError, first_few

FILE_KEYS = ("image", "file_name", "filename", "file", "path", "image_path", "image_name")
TEXT_KEYS = ("caption", "captions", "text")
FORMS = (
    'Give lines such as {"image": "1.jpg", "caption": "A dog."}, or a CSV with the columns image and caption.'
)


def read_captions(path: Path, images: Sequence[Path]) -> list[list[str]]:
    """Each image's captions, which may be none. An entry names a file with as many folders as it needs."""
    by_name: dict[str, list[tuple[int, tuple[str, ...]]]] = defaultdict(list)
    for row, image in enumerate(images):
        by_name[(parts := _parts(str(image.absolute())))[-1]].append((row, parts))
    found: list[list[str]] = [[] for _ in images]
    if not (entries := list(_entries(path))):
        raise InputError(f"{path} holds no captions. {FORMS}")
    for file, caption in entries:
        wanted = _parts(re.sub(r"#\d+$", "", file))
        shared = {row: _shared_end(wanted, parts) for row, parts in by_name.get(wanted[-1], [])}
        best = [row for row, length in shared.items() if length == max(shared.values())]
        if len({images[row].read_bytes() for row in best[1:] and best}) > 1:
            places = first_few(["/".join(images[row].parts[-2:]) for row in best])
            raise InputError(f"{path}: {file} could be {places}. Write the folder before the name.")
        for row in best:
            found[row] += [caption] * (caption not in found[row])
    return found


def _parts(file: str) -> tuple[str, ...]:
    return tuple(re.split(r"[/\\]", unicodedata.normalize("NFC", file.strip())))


def _shared_end(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


def _entries(path: Path) -> Iterator[tuple[str, str]]:
    text = read_text(path)
    lines = [line for line in io.StringIO(text) if not line.startswith(("# ", "// ", "sep="))]
    try:
        rows = _json_rows("".join(lines)) if "".join(lines).lstrip()[:1] in ("{", "[") else _table_rows(lines)
        for row in rows:
            fields = {str(key).strip().lower(): value for key, value in row.items()}
            file, captions = (
                fields[min(fields.keys() & keys, key=keys.index)] for keys in (FILE_KEYS, TEXT_KEYS)
            )
            for caption in captions if isinstance(captions, list) else [captions]:
                if caption.strip():
                    yield file.strip(), " ".join(caption.split())
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON at line {error.lineno}: {error.msg}.") from None
    except (ValueError, AttributeError, csv.Error, RecursionError):
        raise InputError(f"{path} has an entry without an image's name and a caption. {FORMS}") from None


def _json_rows(text: str) -> Iterator[Any]:
    """One value after another: a list of entries, an entry, or an object from names to captions."""
    decoder, space = json.JSONDecoder(), re.compile(r"\s*")
    end = len(text) - len(text.lstrip())
    while end < len(text):
        value, end = decoder.raw_decode(text, end)
        end = gap.end() if (gap := space.match(text, end)) else end
        if isinstance(value, dict) and all("." in key for key in value):
            value = [{"image": file, "caption": captions} for file, captions in value.items()]
        yield from value if isinstance(value, list) else [value]


def _table_rows(lines: list[str]) -> Iterable[dict[str, str]]:
    """The first mark in the first line parts the columns. In two columns, a caption may hold it unquoted."""
    mark = re.search(r"[,;\t|]", "".join(lines))
    delimiter = mark[0] if mark else ","
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=False)
    raw = [row for row in reader if any(map(str.strip, row))]
    heading = [cell.strip().lower() for cell in raw[0]] if raw else []
    if set(heading) & set(FILE_KEYS):
        raw = raw[1:]
    else:
        heading = ["image", "caption"]
    while heading and not heading[-1]:
        heading.pop()
    last = len(heading) - 1
    joint = delimiter + " " * (delimiter != "\t")
    return (
        dict(zip(heading, [*row[:last], joint.join(filter(None, row[last:]))], strict=False)) for row in raw
    )
