"""Reads a study file: the options that its audits share, and a grid of those that vary."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leakgauge.config.options import AuditOptions
from leakgauge.config.reading import all_beside, parse_options, read_yaml
from leakgauge.errors import InputError, Problems
from leakgauge.limits import MAX_AUDITS, check_limit

SHARED = ("store", "out", "device", "dask", "paper_bands", "exposure_bands", "marking")
NOT_IN_A_STUDY = ("fail_on", "baseline", "members", "non_members", "endpoint", "redact")
FORMS = "Write an option with a list, as in `per_class: [2, 5]`, or a name with labelled sets of options."


@dataclass(frozen=True)
class Grid:
    title: str
    note: str | None
    axes: dict[str, list[str]]
    cells: list[tuple[dict[str, str], AuditOptions]]  # each one's place on the axes, and its options

    @property
    def shared(self) -> AuditOptions:
        return self.cells[0][1]


def read_study(path: Path, given: dict[str, Any], problems: Problems) -> Grid:
    """`given` overrides the file. Membership is off unless the study asks for it."""
    given = {name: value for name, value in given.items() if value is not None}
    shared = {"membership": "none", "out": "leakgauge-study"} | read_yaml(path)
    title, note, grid = (shared.pop(key, None) for key in ("title", "note", "grid"))
    if not isinstance(grid, dict) or not grid:
        raise InputError(f"{path} has no `grid:` of options to vary. {FORMS}")
    axes = {name: _axis(path, name, values) for name, values in grid.items()}
    check_limit(path, math.prod(map(len, axes.values())), "audits", MAX_AUDITS)
    varied = [{option for values in axis.values() for option in values} for axis in axes.values()]
    for option in sorted(everything := set().union(*varied)):
        if option in SHARED:
            problems.add(f"{path}: {option!r} holds for the whole study, so it cannot be in the grid.")
        elif option in given or sum(option in own for own in varied) > 1:
            problems.add(f"{path}: the grid varies {option!r}, and another axis or a flag sets it too.")
    for option in sorted((everything | shared.keys() | given.keys()) & set(NOT_IN_A_STUDY)):
        problems.add(f"{path}: {option!r} is for single audits.")
    cells = []
    for labels in itertools.product(*axes.values()):
        settings = dict(zip(axes, labels, strict=True))
        own = {
            option: value for name, label in settings.items() for option, value in axes[name][label].items()
        }
        cells.append((settings, parse_options(AuditOptions, shared | own | given, problems)))
    return Grid(
        str(title or path.stem), note and str(note), {name: list(axis) for name, axis in axes.items()}, cells
    )


def _axis(path: Path, name: str, values: Any) -> dict[str, dict[str, Any]]:
    """Each label, and the options that it stands for."""
    if isinstance(values, list) and all(isinstance(value, str) for value in values):
        if len(set(values)) < len(values):
            raise InputError(f"{path}: the grid's {name!r} lists a value twice.")
        values = {value: {name: value} for value in values}
    if (
        not isinstance(values, dict)
        or not values
        or not all(isinstance(v, dict) or not v for v in values.values())
    ):
        raise InputError(f"{path}: the grid's {name!r} cannot be read. {FORMS}")
    return {label: all_beside(path.parent, options or {}) for label, options in values.items()}
