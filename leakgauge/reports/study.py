"""The views of a study: its comparison report, and its table."""

from typing import NamedTuple

from leakgauge.reports import wording
from leakgauge.reports.html import template
from leakgauge.result import Inversion, InversionAttack, Measure
from leakgauge.study_result import StudyResult

TITLES = {"exposure": "Exposure", "wcal": "WCAL"} | {
    name: title for name, (title, _) in wording.LOSSES.items()
}
ENDS = ("value", "low", "high", "floor", "ceiling")


class Plot(NamedTuple):
    title: str
    bands: tuple[float, ...]
    bottom: float
    top: float
    series: dict[str, list[Measure | None]]  # along the last axis

    def y(self, value: float) -> float:
        """In a box of 100, pointing down."""
        return round(100 - 100 * min(1, max(0, (value - self.bottom) / (self.top - self.bottom))), 2)


def measures(section: Inversion | InversionAttack) -> dict[str, Measure | None]:
    return {"exposure": section.exposure, "wcal": section.wcal, **dict(section.losses)}


def name_of(settings: dict[str, str]) -> str:
    """A bare number gets its axis: `5 per class`, or `steps 64`."""

    def named(axis: str, label: str) -> str:
        return f"{label} per class" if axis == "per_class" else f"{axis.replace('_', ' ')} {label}"

    return ", ".join(named(axis, label) if label.isdecimal() else label for axis, label in settings.items())


def plots(study: StudyResult) -> list[Plot]:
    """The last axis runs across, and each setting of the others is a series."""
    found = []
    for name, title in TITLES.items():
        series: dict[str, list[Measure | None]] = {}
        for cell in study.cells:
            others = dict(list(cell.settings.items())[:-1])
            series.setdefault(name_of(others), []).append(measures(cell.inversion)[name])
        if values := [measure.value for line in series.values() for measure in line if measure]:
            bands = {"exposure": study.exposure_bands, "wcal": study.paper_bands}.get(name, ())
            bottom = -0.25 if name == "exposure" else 0  # it falls under 0 by luck
            found.append(Plot(title, bands, bottom, max(1, *values), series))
    return found


def ranking_table(study: StudyResult) -> list[dict[str, object]]:
    return [
        {
            "Rank": cell.rank,
            "Audit": name_of(cell.settings),
            "Verdict": cell.verdict,
            "Exposure": wording.with_interval(cell.inversion.exposure),
            "WCAL": wording.with_interval(cell.inversion.wcal),
            "Gap to the first": wording.with_interval(cell.gap_to_first),
        }
        for cell in study.ranking()
    ]


def render_study(study: StudyResult) -> str:
    return template("study.html").render(study=study, plots=plots(study), name_of=name_of, wording=wording)


def csv_rows(study: StudyResult) -> list[list[object]]:
    """A row for each attack of each audit."""
    rows: list[dict[str, object]] = []
    for cell in study.cells:
        for attack in cell.inversion.attacks:
            row: dict[str, object] = {f"grid_{axis}": label for axis, label in cell.settings.items()}
            row |= {"rank": cell.rank, "verdict": cell.verdict, "target": cell.target.name}
            row |= {name: getattr(cell.target, name) for name in ("train_accuracy", "test_accuracy")}
            row |= {"attack": attack.name, "counts": attack.left_out is None}
            row |= {"leak_detected": attack.leak_detected, "queries": attack.queries}
            found = measures(attack)
            for role, judge in cell.inversion.tuning.items():
                found |= {f"{role}_{when}": measure for when, measure in judge}
            for name, measure in found.items():
                row |= {
                    f"{name}_{end}".removesuffix("_value"): measure and getattr(measure, end) for end in ENDS
                }
            rows.append(row | {"report": f"{cell.folder}/report.html"})
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return [list(columns), *([row.get(column) for column in columns] for row in rows)]
