"""Runs a grid of audits as one flow, over one cache, and compares them."""

import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from leakgauge.config import AuditOptions
from leakgauge.config.study import Grid, read_study
from leakgauge.errors import Problems
from leakgauge.flows.announcing import announce_study
from leakgauge.flows.audit import run_sections
from leakgauge.flows.cluster import dask_cluster
from leakgauge.flows.publishing import write_audit
from leakgauge.flows.session import run_flow
from leakgauge.kinds import plan_audit
from leakgauge.models.checkpoints.architectures import find_architecture
from leakgauge.models.device import choose_device
from leakgauge.progress import console
from leakgauge.reports.exports import render_csv
from leakgauge.reports.study import csv_rows, name_of, render_study
from leakgauge.reports.wording import printable
from leakgauge.result import AuditResult
from leakgauge.sections.contract import Skipped
from leakgauge.sections.inversion.plan import read_attacks
from leakgauge.sections.inversion.ranking import gap, ranks
from leakgauge.store import open_place, open_store
from leakgauge.store.installing import install
from leakgauge.study_result import Cell, StudyResult
from leakgauge.tasks.step import Run


def check_study(file: str | Path, given: dict[str, Any]) -> Grid:
    """All that can be checked without the data and the models."""
    problems = Problems()
    grid = read_study(Path(file).expanduser(), given, problems)
    for _, options in grid.cells:
        problems.attempt(read_attacks, options)
        if bool(options.model) == options.train:
            problems.add(f"{file}: each audit needs either a `model`, or `train: true`.")
    for arch in {options.arch for _, options in grid.cells if options.arch}:
        problems.attempt(find_architecture, arch)
    if problems.found:
        raise problems.error()
    return grid


def run_study(file: str | Path, given: dict[str, Any]) -> StudyResult:
    grid, problems = check_study(file, given), Problems()
    # A plan holds a whole model, so these are dropped, and each is made again when its turn comes.
    distinct = {
        options.model_dump_json(exclude={"per_class", "trials"}): options for _, options in grid.cells
    }
    for options in distinct.values():
        plan = problems.attempt(plan_audit, options, None, Problems())
        if plan and isinstance(inversion := plan.sections()["inversion"], Skipped):
            problems.add(
                f"{file}: a study ranks inversions, and {plan.target.name} has none. {inversion.reason}"
            )
    if problems.found:
        raise problems.error()
    run = Run(open_store(grid.shared.store), choose_device(grid.shared.device))
    return run_flow("study", grid.title, run, lambda: _study(run, grid))


def _study(run: Run, grid: Grid) -> StudyResult:
    started, results, shared = time.perf_counter(), [], grid.shared
    with tempfile.TemporaryDirectory() as name, dask_cluster(shared.dask, shared.device) as run.cluster:
        folder = Path(name)
        for number, (settings, options) in enumerate(grid.cells):
            console.print(f"Audit {number + 1} of {len(grid.cells)}: {printable(name_of(settings))}")
            results.append(_audit(run, options, folder / _audit_folder(number)))
        study = _study_result(grid, results, time.perf_counter() - started)
        (folder / "study.json").write_text(study.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (folder / "report.html").write_text(render_study(study), encoding="utf-8")
        (folder / "study.csv").write_bytes(render_csv(csv_rows(study)))
        run.task("report", lambda: install(folder, open_place(shared.out)))
    announce_study(study)
    return study


def _audit(run: Run, options: AuditOptions, folder: Path) -> AuditResult:
    """A study's audits stay out of the history, where they would pass for a model's checkpoints."""
    run.start_again()
    plan = plan_audit(options, None, Problems())
    console.print(plan.describe(), soft_wrap=True)
    result, answers = run_sections(run, plan)
    write_audit(result, answers, folder, None)
    return result


def _study_result(grid: Grid, results: list[AuditResult], seconds: float) -> StudyResult:
    sections = [result.inversion.model_copy(deep=True) for result in results if result.inversion]
    for entry in (entry for section in sections for entry in section.classes):
        entry.reconstructions, entry.private_images = [], []
    places = ranks(sections)
    return StudyResult(
        title=grid.title,
        note=grid.note,
        created=datetime.now(UTC).replace(microsecond=0),
        axes=grid.axes,
        cells=[
            Cell(
                settings=grid.cells[number][0],
                folder=_audit_folder(number),
                rank=places[number],
                gap_to_first=gap(sections[number], sections[places.index(1)]),
                verdict=result.verdict,
                target=result.target,
                inversion=sections[number],
            )
            for number, result in enumerate(results)
        ],
        **{name: getattr(grid.shared, name) for name in ("paper_bands", "exposure_bands", "marking", "out")},
        seconds=round(seconds, 1),
    )


def _audit_folder(number: int) -> str:
    return f"audits/{number + 1}"
