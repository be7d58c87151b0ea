"""The short summary at the end of a command."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from leakgauge.reports.wording import LOSSES, VERDICTS, percent
from leakgauge.result import AuditResult

COLOURS = {"high": "red", "medium": "yellow", "low": "green", "inconclusive": "blue"}


def print_summary(result: AuditResult) -> None:
    console, inversion = Console(markup=False, highlight=False, emoji=False), result.inversion
    headings = ("Value", "95% interval", "Floor", "Ceiling")
    table = Table("Measure", *(Column(heading, justify="right") for heading in headings), box=box.SIMPLE)
    rows = [
        ("Exposure", inversion.exposure),
        ("WCAL" + " (partial)" * inversion.wcal_is_partial, inversion.wcal),
    ]
    for title, measure in rows + [(LOSSES[name][0], measure) for name, measure in inversion.losses]:
        if measure is None:
            table.add_row(title, "not tested", style="dim")
        else:
            interval = f"{percent(measure.low)} to {percent(measure.high)}"
            table.add_row(
                title, percent(measure.value), interval, percent(measure.floor), percent(measure.ceiling)
            )
    console.print(table)
    console.print(
        f"{VERDICTS[result.verdict]}: {result.target.name}", style=f"bold {COLOURS[result.verdict]}"
    )
    console.print(" ".join(result.reasons))
    console.print(f"Report: {Path(result.options['out'], 'report.html')}", soft_wrap=True)
