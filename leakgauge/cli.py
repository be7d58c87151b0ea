"""The command line. Its flags are made from the option models in `config`."""

import inspect
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import leakgauge
from leakgauge.config import AuditOptions, CommonOptions, TrainOptions, flag
from leakgauge.errors import InputError, first_line
from leakgauge.progress import console
from leakgauge.reports import render_report
from leakgauge.reports.terminal import print_summary
from leakgauge.result import AuditResult

app = typer.Typer(
    help="Audit what a vision model reveals about its training data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def flags_from(options: type[CommonOptions]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Every flag arrives as text or None. Pydantic then finds all the bad values at once."""

    def parameter(name: str, kind: Any, info: Any) -> inspect.Parameter:
        annotation = Annotated[kind | None, info]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    config = typer.Option(metavar="FILE", help="A YAML file of these options. Flags override it.")
    parameters = [parameter("config", str, config)]
    for name, field in options.model_fields.items():
        extra: Any = field.json_schema_extra
        default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
        shown = str(default) if isinstance(default, str | int | Path) and default is not False else False
        settings = {"help": field.description, "rich_help_panel": extra["group"], "show_default": shown}
        if name == "model":
            parameters.append(parameter(name, str, typer.Argument(metavar="MODEL", help=field.description)))
        elif field.annotation is bool:
            switch = f"{flag(name)}/{flag('no_' + name)}" if field.default else flag(name)
            parameters.append(parameter(name, bool, typer.Option(switch, **settings)))
        else:
            parameters.append(
                parameter(name, str, typer.Option(flag(name), metavar=extra["metavar"], **settings))
            )

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


@contextmanager
def exit_codes() -> Iterator[None]:
    """2 for bad input, and 3 for a run that could not finish."""
    # An orderly exit also stops the temporary Prefect server.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except InputError as error:
        console.print(
            f"{len(error.args)} problems:" if len(error.args) > 1 else "A problem:", style="bold red"
        )
        for problem in error.args:
            console.print(f"- {problem}", soft_wrap=True)
        raise typer.Exit(2) from None
    except Exception as error:
        console.print(
            f"The run could not finish. {type(error).__name__}: {first_line(error)}", style="bold red"
        )
        console.print("Finished steps are stored, so the same command goes on from here.")
        raise typer.Exit(3) from None


@app.command()
@flags_from(AuditOptions)
def audit(**options: Any) -> None:
    """Attack a model, have judges read what comes out, and write a risk report."""
    with exit_codes():
        print_summary(leakgauge.audit(**options))


@app.command()
@flags_from(TrainOptions)
def train(**options: Any) -> None:
    """Train a classifier. Its checkpoint can be audited with no further flags."""
    with exit_codes():
        typer.echo(f"Checkpoint: {leakgauge.train(**options)}")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Receives the report.")] = Path("leakgauge-demo"),
) -> None:
    """Draw some shapes, train a small model on them, and audit it."""
    from leakgauge.data.shapes import draw_dataset

    with exit_codes(), tempfile.TemporaryDirectory() as folder:
        draw_dataset(Path(folder))
        arch = "leakgauge.models.small:convnet"
        print_summary(leakgauge.audit(train=True, arch=arch, data=folder, out=out))


@app.command()
def report(
    result: Annotated[Path, typer.Argument(help="A result.json.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, beside the result.")] = None,
    redact: Annotated[
        bool, typer.Option("--redact", help=AuditOptions.model_fields["redact"].description)
    ] = False,
    marking: Annotated[
        str | None, typer.Option(help=AuditOptions.model_fields["marking"].description)
    ] = None,
) -> None:
    """Write the HTML report of a stored result again."""
    from leakgauge.store import write_atomically

    with exit_codes():
        out = out or result.with_name("report.html")
        if out.suffix not in (".html", ".htm"):
            raise InputError(f"--out {out}: name a file that ends in .html.")
        write_atomically(
            out, render_report(AuditResult.read(result), result.parent, redact, marking).encode()
        )
        typer.echo(f"Report: {out}")
