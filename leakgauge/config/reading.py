"""Fills the options from what was given and from a YAML file, and names every mistake."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from leakgauge.addresses import without_secrets
from leakgauge.config.fields import flag
from leakgauge.config.options import CODE_OPTIONS, FILE_OR_NAME, PATH_OPTIONS, CommonOptions
from leakgauge.errors import InputError, Problems, did_you_mean
from leakgauge.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_VALUES, check_limit

FILE_ENDING = r"^\.\.?/|\.(py|pt|pth|ckpt|safetensors|onnx|txt|csv|json)$"


def parse_options[Options: CommonOptions](
    kind: type[Options], given: dict[str, Any], problems: Problems
) -> Options:
    """Options from `given`, over those in its `config` file.

    A bad value joins `problems` and gives way to the default, so that the other checks can still run.
    """
    values = {name: value for name, value in given.items() if value is not None}
    if config := values.pop("config", None):
        values = read_yaml(Path(config).expanduser()) | values
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        faults = {str(error["loc"][0]): error for error in invalid.errors()}
    for name, error in faults.items():
        if error["type"] == "extra_forbidden":
            problems.add(f"There is no option {name!r}.{did_you_mean(name, kind.model_fields)}")
        else:
            cause = error["msg"].removeprefix("Value error, ")
            problems.add(f"{flag(name)} {without_secrets(values[name])[:200]}: {cause}.")
    return kind.model_validate({name: value for name, value in values.items() if name not in faults})


class _Loader(yaml.BaseLoader):
    """Every value stays text, as on the command line: a class called `no` or `007` is not a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would keep only the last of two equal keys, and so drop a model or a setting unseen."""
        keys = Counter(str(key.value) for key, _ in node.value)
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"{repeated[0]!r} is given twice.")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Keys are the flags' names. Paths are relative to the file."""
    try:
        check_limit(path, path.stat().st_size, "bytes", MAX_YAML_BYTES)
        _check_extent(path, text := path.read_bytes())
        content = yaml.load(text, _Loader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read as YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines such as `per_class: 10`.")
    return all_beside(path.parent, content)


def _check_extent(path: Path, text: bytes) -> None:
    """Counts each alias at the size of what it repeats, without building any of it."""
    count, sizes, opened = 0, dict[str, int](), list[tuple[str, int]]()
    for event in yaml.parse(text, yaml.BaseLoader):
        count += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor or "", count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        check_limit(path, len(opened), "levels of nesting", MAX_YAML_DEPTH)
        check_limit(path, count, "values or more", MAX_YAML_VALUES)


def all_beside(folder: Path, content: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in content.items():
        if (name := key.strip().lstrip("-").lower().replace("-", "_")) in values:
            raise InputError(f"{key!r} is given twice.")
        values[name] = value
    if "trust_model_code" in values:
        raise InputError("A file cannot set trust_model_code. Pass --trust-model-code on the command line.")
    values = {name: value for name, value in values.items() if value not in ("", "~", "null")}
    return {name: _beside(folder, name, value) for name, value in values.items()}


def _beside(folder: Path, name: str, value: Any) -> Any:
    if name == "models" and isinstance(value, dict):
        return {
            model: all_beside(folder, own) if isinstance(own, dict) else own for model, own in value.items()
        }
    if not isinstance(value, str) or "://" in value or value.startswith("~"):
        return value
    file = value.rpartition(":")[0] if name in CODE_OPTIONS else value
    is_file = name in FILE_OR_NAME and file and os.path.exists(folder / file)  # noqa: PTH110 (any length)
    # A missing file must not be looked for in the current folder instead.
    is_file = is_file or (name in FILE_OR_NAME and bool(re.search(FILE_ENDING, file, re.IGNORECASE)))
    return str(folder.absolute() / value) if name in PATH_OPTIONS or is_file else value
