"""What the commands print."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Column, Table

from leakgauge import comparison
from leakgauge.reports import wording
from leakgauge.reports.commands import tuning_command
from leakgauge.reports.study import ranking_table
from leakgauge.reports.tables import measure_rows
from leakgauge.reports.wording import ANSWERS, VERDICTS, percent, printable, with_interval
from leakgauge.result import AuditResult
from leakgauge.study_result import StudyResult

MAX_QUERIES = 30
COLOURS = {"high": "red", "medium": "yellow", "low": "green", "inconclusive": "blue"}


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a pipe gets whole lines
    return console


def print_summary(result: AuditResult) -> None:
    console, headings = _console(), ("Value", "95% interval", "Floor", "Ceiling")
    table = Table("Measure", *(Column(heading, justify="right") for heading in headings), box=box.SIMPLE)
    for row in measure_rows(result):
        table.add_row(*row, style=None if row[2] else "dim")
    console.print(table if table.rows else "")
    heading = f"{VERDICTS[result.verdict]}: {printable(result.target.name)}"
    console.print(heading, style=f"bold {COLOURS[result.verdict]}")
    console.print(printable(" ".join([wording.coverage(result), *result.reasons]).strip()))
    if result.verdict == "inconclusive":
        for step in wording.next_steps(result):
            console.print(f"- {printable(step)}")
    if result.inversion and len(result.inversion.attacks) > 1:
        table = Table("Attack", "Detected", "Exposure", "WCAL", "Queries", "In the verdict", box=box.SIMPLE)
        for attack in result.inversion.attacks:
            figures = with_interval(attack.exposure), with_interval(attack.wcal), f"{attack.queries or 0:,}"
            table.add_row(attack.name, ANSWERS[attack.leak_detected], *figures, ANSWERS[not attack.left_out])
        console.print(table)
    if command := tuning_command(result):
        console.print(f"To fine-tune the judges: {printable(command)}", soft_wrap=True)
    if queries := result.membership and result.membership.queries:
        table = Table(Column("Image", overflow="fold"), queries.attack, "p", "Member?", box=box.SIMPLE)
        for image in queries.images[:MAX_QUERIES]:
            score = "no answer" if image.score is None else f"{image.score:.4g}"
            table.add_row(printable(image.file), score, wording.p_value(image.p_value), ANSWERS[image.member])
        console.print(table)
        if len(queries.images) > MAX_QUERIES:
            console.print(f"The highest {MAX_QUERIES} of {len(queries.images)}. The result holds them all.")
    if result.earlier:
        console.print(wording.since_last_audit(result))
    for check in result.gate.checks if result.gate else []:
        colour = "green" if check.outcome == "passed" else "red"
        console.print(f"Gate ({check.name}): {check.outcome}. {printable(check.message)}", style=colour)
    console.print(f"Report: {result.options['out']}/report.html", soft_wrap=True)


def print_study(study: StudyResult) -> None:
    rows = ranking_table(study)
    table = Table(*rows[0], box=box.SIMPLE)
    for row in rows:
        table.add_row(*map(printable, row.values()))
    _console().print(table)
    _console().print(f"Report: {study.out}/report.html", soft_wrap=True)


def print_history(results: Iterable[AuditResult]) -> None:
    audit = Column("Audit (UTC)", no_wrap=True)
    names = Column("Model", overflow="fold"), Column("Checkpoint", overflow="fold")
    table = Table(audit, *names, "Verdict", "Figures", box=box.SIMPLE, collapse_padding=True)
    for result in results:
        figures = [f"{wording.title(name)} {percent(m.value)}" for name, m in result.headlines().items()]
        checkpoint = f"{printable(result.target.name)} {result.target.sha256[:8]}"
        table.add_row(result.id, printable(result.name), checkpoint, result.verdict, ", ".join(figures))
    _console().print(table if table.rows else "No audits are stored here.")


def print_comparison(old: AuditResult, new: AuditResult) -> None:
    console = _console()
    for age, result in ("Old", old), ("New", new):
        name = printable(result.target.name)
        console.print(
            f"{age}: {name} ({result.target.sha256[:12]}), {result.created:%Y-%m-%d %H:%M}, {result.verdict}"
        )
    if differs := comparison.differences(old, new):
        console.print(
            f"These audits cannot be ranked: they have different {', '.join(differs)}.", style="bold"
        )
        return
    if shared := comparison.shared_attacks(old, new):
        console.print(printable(comparison.describe_shared(shared)))
    table, moved = Table("Measure", "Old", "New", "Change", box=box.SIMPLE), []
    overall = new.measures()
    for change in comparison.changes(old, new):
        colour = {"worse": "red", "better": "green"}.get(change.direction)
        if colour:
            moved.append(change.direction)
        if colour or change.name in overall:
            cells = with_interval(change.old), with_interval(change.new), change.direction
            table.add_row(printable(wording.title(change.name)), *cells, style=colour)
    console.print(table)
    said = f"Beyond the intervals: {moved.count('worse')} worse, {moved.count('better')} better."
    console.print(said if moved else "Nothing changed beyond the intervals.", style="bold")
