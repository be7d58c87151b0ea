"""The typed, versioned record of a study: a grid of audits, ranked."""

from datetime import datetime
from typing import Literal

from leakgauge.result import Inversion, Record, TargetRecord, Verdict


class Gap(Record):
    """A difference in WCAL between two audits of the same classes, paired by class."""

    value: float
    low: float
    high: float


class Cell(Record):
    settings: dict[str, str]
    """Its place on each axis of the grid."""
    folder: str
    """Holds the whole audit, relative to the study."""
    rank: int
    """By exposure, from 1 for the one that leaks most."""
    gap_to_first: Gap | None
    verdict: Verdict
    target: TargetRecord
    inversion: Inversion
    """Without the list of reconstructions."""


class StudyResult(Record):
    schema_version: Literal[1] = 1
    title: str
    note: str | None
    created: datetime
    axes: dict[str, list[str]]
    cells: list[Cell]
    """In the order of the grid."""
    paper_bands: tuple[float, ...]
    exposure_bands: tuple[float, ...]
    marking: str | None
    out: str
    seconds: float

    def ranking(self) -> list[Cell]:
        return sorted(self.cells, key=lambda cell: cell.rank)
