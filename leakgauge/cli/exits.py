"""Turns errors into messages and exit codes."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from leakgauge.collector import collect_less
from leakgauge.errors import InputError, first_line
from leakgauge.progress import console
from leakgauge.reports.wording import printable


@contextmanager
def exit_codes() -> Iterator[None]:
    """2 for bad input, and 3 for a run that could not finish."""
    collect_less()
    # An orderly exit lets Prefect record how the run ended.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the script of a class name
        sys.stdout.reconfigure(errors="replace")
    try:
        yield
    except InputError as error:
        heading = f"{len(error.args)} problems:" if len(error.args) > 1 else "A problem:"
        console.print(heading, style="bold red")
        for problem in error.args:
            console.print(f"- {printable(problem)}", soft_wrap=True)
        raise typer.Exit(2) from None
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        console.print(f"The run could not finish. {cause}", style="bold red")
        console.print("Finished steps are stored, so the same command goes on from here.")
        raise typer.Exit(3) from None
