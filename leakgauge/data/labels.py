"""Class names: matching them to folders, and turning them into words for a judge."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from leakgauge.data.name_lists import split_names
from leakgauge.errors import InputError, Problems, did_you_mean, first_few


@cache
def _wordnet(subset: str) -> Any:
    from timm.data import ImageNetInfo

    return ImageNetInfo(subset).label_descriptions(as_dict=True)


@lru_cache(maxsize=100_000)
def readable(name: str) -> str:
    """Words for a judge: `001.Snow_Bunting` gives `snow bunting`, and `n01440764` gives `tench`."""
    text = unicodedata.normalize("NFC", name).strip()
    if re.fullmatch(r"n\d{8}", text):
        text = _wordnet("imagenet-1k").get(text) or _wordnet("imagenet-22k").get(text, text)
    first = text.split(",")[0]  # ImageNet lists synonyms after a comma
    unnumbered = re.sub(r"^(\d+[._]|n\d{8}[-_ ])\s*(?=\D)", "", first)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})|[_-]", " ", unnumbered)
    return " ".join(words.lower().split()) or name


def label_columns(names: list[str]) -> tuple[list[str], list[int]]:
    """The distinct readable labels, and for each of the model's outputs the index of its label."""
    places = {label: place for place, label in enumerate(dict.fromkeys(map(readable, names)))}
    return list(places), [places[readable(name)] for name in names]


def find_outputs(wanted: Sequence[str], names: Sequence[str] | None, outputs: int) -> list[int]:
    """The outputs that `--classes` means, by name or by index."""
    problems, found = Problems(), []
    for name, matches in zip(wanted, _matches(wanted, names or []), strict=True):
        if len(matches) == 1:
            found += matches
        elif matches:
            problems.add(f"--classes: {name!r} names the outputs {matches}. Give the index instead.")
        elif name.isdecimal() and int(name) < outputs:
            found.append(int(name))
        else:
            forms = f"Give a name, or an index from 0 to {outputs - 1}."
            hint = did_you_mean(readable(name), map(readable, names or []), forms)
            problems.add(f"--classes: the model has no class {name!r}.{hint}")
    if problems.found:
        raise problems.error()
    return sorted(set(found))


def match_folders(folders: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """Each class folder's output: by name, or by position where no name says otherwise."""
    matches = _matches(folders, names)
    by_name = {index: found[0] for index, found in enumerate(matches) if len(found) == 1}
    ids = _wordnet("imagenet-1k") if len(names) == 1000 and re.fullmatch(r"n\d{8}", folders[0]) else {}
    # ImageNet has two cranes and two maillots, which only their ids tell apart.
    places = {name: place for place, name in enumerate(ids)}
    for index, name in enumerate(folders):
        if places.get(name) in matches[index]:
            by_name[index] = places[name]
    if len(set(by_name.values())) == len(folders):
        return by_name
    if len(folders) == len(names) and all(index == output for index, output in by_name.items()):
        return {index: index for index in range(len(folders))}
    unmatched = [folder for index, folder in enumerate(folders) if index not in by_name] or list(folders)
    raise InputError(
        f"These class folders do not match one of the model's {len(names)} labels each: "
        f"{first_few(unmatched)}. Rename them, or pass --labels with the folders' names in output order."
    )


def _matches(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each wanted name, the outputs with exactly that name, or else with the same `readable` form."""
    exact, alike = defaultdict(list), defaultdict(list)
    for index, name in enumerate(names):
        exact[name].append(index)
        alike[readable(name)].append(index)
    return [exact[name] or alike[readable(name)] for name in wanted]


def vocabulary() -> list[str]:
    """Everyday things that a picture can show: what an attacker with no hint would try."""
    text = files("leakgauge.data").joinpath("vocabulary.txt").read_text(encoding="utf-8")
    return sorted(
        {word for line in text.splitlines() if not line.startswith("#") for word in split_names(line)}
    )
