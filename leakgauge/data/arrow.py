"""Reads Hugging Face data sets: a `datasets` split, or the Parquet files that hold one."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from leakgauge.data.manifests import LABEL_KEYS
from leakgauge.data.splits import HELD_OUT, TRAIN, Split, Unlabelled, scratch_folder, split_of
from leakgauge.data.tables import plain_key
from leakgauge.data.walking import is_junk
from leakgauge.errors import NO_MULTI_LABEL, InputError, first_few, first_line
from leakgauge.limits import MAX_FILES, MAX_IMAGE_BYTES, check_limit
from leakgauge.progress import track

ROWS_AT_ONCE = 64


def parquet_splits(root: Path) -> dict[str, list[Path]]:
    """The Parquet files at or under `root`, grouped by the split in their path ("" where it names none)."""
    patterns = "*.parquet", "*/*.parquet", "*/*/*.parquet"
    files = [root] if root.is_file() else sorted(file for pattern in patterns for file in root.glob(pattern))
    found = defaultdict(list)
    for file in files:
        parts = file.relative_to(root).parts or [file.name]
        if file.suffix == ".parquet" and not any(map(is_junk, parts)):
            words = [word for part in reversed(parts) for word in re.split(r"[^a-z]+", part.lower())]
            split = next((word for word in words if word in TRAIN + HELD_OUT), "")
            found[split].append(file)
    return dict(found)


def read_parquet(files: list[Path], name: str) -> Split:
    import pyarrow
    import pyarrow.parquet

    try:
        opened = [pyarrow.parquet.ParquetFile(file) for file in files]
        check_limit(files[0], sum(each.metadata.num_rows for each in opened), "rows", MAX_FILES)
        batches = (
            batch for each in track(opened, f"Reading {name}") for batch in each.iter_batches(ROWS_AT_ONCE)
        )
        return _read(batches, opened[0].schema_arrow, str(files[0]), name, follow_paths=False)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{files[0]} and its like cannot be read as Parquet: {first_line(error)}") from error


def is_hugging_face(dataset: object) -> bool:
    return type(dataset).__module__.startswith("datasets.")


def read_hugging_face(dataset: Any, option: str, name: str) -> Split:
    batches = dataset.with_format("arrow").iter(ROWS_AT_ONCE)
    return _read(batches, dataset.features.arrow_schema, option, name, follow_paths=True)


def _read(batches: Iterable[Any], schema: Any, source: str, name: str, follow_paths: bool) -> Split:
    """Writes each image to a private temporary file. Only a trusted source may set `follow_paths`."""
    image, label, names = _columns(schema, source)
    scratch, folder = scratch_folder(name)
    files, unlabelled = [], 0
    rows = (row for batch in batches for row in batch.select([image, label]).to_pylist())
    for number, row in enumerate(rows):
        picture = row[image] if isinstance(row[image], dict) else {"bytes": row[image]}
        value, place = row[label], f"{source}, row {number}"
        if isinstance(value, list):
            raise InputError(f"{source} has a list of labels for each image. {NO_MULTI_LABEL}")
        if value is None or value == -1:
            unlabelled += 1
            continue
        if names and value not in range(len(names)):
            raise InputError(f"{place}: the label {value} is none of its {len(names)} classes.")
        if picture.get("bytes") is None and follow_paths and picture.get("path"):
            file = Path(picture["path"])
        else:
            content = picture.get("bytes") or b""
            check_limit(f"{place},", len(content), "bytes", MAX_IMAGE_BYTES)
            file = folder / f"row-{number}"
            file.write_bytes(content)
        files.append((file, names[value] if names else str(value)))
    if not files:
        raise Unlabelled(f"{source} has no images with labels.")
    if unlabelled:
        raise InputError(f"{source} has {unlabelled:,} images without a label. Filter them out.")
    return split_of(files, names, scratch)


def _columns(schema: Any, source: str) -> tuple[str, str, list[str] | None]:
    """The image column, the label column, and the class names if the labels are indices into a list."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        named = {key: list(map(str, value["names"])) for key, value in features.items() if "names" in value}
    except KeyError, TypeError, ValueError, AttributeError:  # another program wrote the file
        named = {}
    images = [field.name for field in schema if "binary" in str(field.type)]
    labels = [column for column in schema.names if plain_key(column) in LABEL_KEYS] or list(named)
    if not labels:
        raise Unlabelled(f"{source} has no column of labels, only {first_few(schema.names)}.")
    if len(images) != 1 or len(labels) > 1:
        raise InputError(
            f"{source} must have one column of images and one of labels, and has "
            f"{first_few(schema.names, 8)}. Keep the two that training used."
        )
    return images[0], labels[0], named.get(labels[0])
