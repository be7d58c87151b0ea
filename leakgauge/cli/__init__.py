"""The commands. Each imports what it needs when it runs, so that help comes at once."""

import tempfile
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import filesize

import leakgauge
from leakgauge.addresses import normalise
from leakgauge.cli.exits import exit_codes
from leakgauge.cli.flags import flags_from
from leakgauge.config import AuditOptions, ServeOptions, TrainOptions, parse_options
from leakgauge.errors import InputError, Problems
from leakgauge.reports import render_report
from leakgauge.reports.terminal import print_comparison, print_history, print_study, print_summary

app = typer.Typer(
    help="Audit what a vision model reveals about its training data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Result = Annotated[str, typer.Argument(help="A result.json, its folder, or an id from `leakgauge history`.")]


def _flag(metavar: str, text: str | None) -> Any:
    return typer.Option(metavar=metavar, help=text)


HELP = {name: field.description for name, field in AuditOptions.model_fields.items()}
StoreFlag = Annotated[str | None, _flag("DIR", HELP["store"])]
ConfigFlag = Annotated[str | None, _flag("FILE", "A YAML file that names the store.")]


@app.command()
@flags_from(AuditOptions)
def audit(**options: Any) -> None:
    """Attack a model, have judges read what comes out, and write a risk report."""
    with exit_codes():
        print_summary(result := leakgauge.audit(**options))
    if result.gate and not result.gate.passed:
        raise typer.Exit(1)


@app.command()
@flags_from(TrainOptions)
def train(**options: Any) -> None:
    """Train a classifier. Its checkpoint can be audited with no further flags."""
    with exit_codes():
        typer.echo(f"Checkpoint: {leakgauge.train(**options)}")


@app.command()
def study(
    file: Annotated[
        str, typer.Argument(help="A YAML file of audit options, with a `grid` of those to vary.")
    ],
    data: Annotated[str | None, _flag("DIR", "Overrides the file's, as do the rest.")] = None,
    out: Annotated[str | None, _flag("DIR", "Receives the report and study.csv.")] = None,
    store: StoreFlag = None,
    device: Annotated[str | None, _flag("NAME", "auto, cpu, cuda or cuda:N.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only check the file, and count its audits.")
    ] = False,
) -> None:
    """Audit a grid of targets, attacks, judges or counts as one flow, and compare them."""
    from leakgauge.flows.study import check_study

    given = {"data": data, "out": out, "store": store, "device": device}
    with exit_codes():
        if check:
            typer.echo(f"{file} is a valid study of {len(check_study(file, given).cells)} audits.")
        else:
            print_study(leakgauge.study(file, **given))


@app.command()
def demo(
    out: Annotated[Path, _flag("DIR", "Receives the report.")] = Path("leakgauge-demo"),
) -> None:
    """Draw some shapes, train a small model on them, and audit it."""
    from leakgauge.data.shapes import draw_dataset

    with exit_codes(), tempfile.TemporaryDirectory() as folder:
        draw_dataset(Path(folder))
        arch = "leakgauge.models.small:convnet"
        print_summary(leakgauge.audit(train=True, arch=arch, data=folder, out=out))


@app.command()
@flags_from(ServeOptions)
def serve(**options: Any) -> None:
    """Audit each checkpoint that lands, and the newest ones nightly, with their history in the Prefect UI."""
    from leakgauge.flows.serve import run_service

    with exit_codes():
        run_service(options)


@app.command()
def report(
    result: Result,
    out: Annotated[
        str | None, _flag("FILE", "By default report.html beside the result, or report-redacted.html.")
    ] = None,
    redact: Annotated[bool, typer.Option("--redact", help=HELP["redact"])] = False,
    marking: Annotated[str | None, typer.Option(help=HELP["marking"])] = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
) -> None:
    """Write the HTML report of a stored result again."""
    from leakgauge.store import history, split_address
    from leakgauge.store.local import local_path

    with exit_codes():
        store = _store(store, config)
        stored = history.read_result(result, store)
        folder = split_address(history.result_address(result, store))[0]
        # The history stays as it was written.
        stem = result if history.AUDIT_ID.fullmatch(result) else f"{folder.address}/report"
        out = out or (f"{stem}-redacted.html" if redact else f"{stem}.html")
        if not out.endswith((".html", ".htm")):
            raise InputError(f"--out {out}: name a file that ends in .html.")
        place, name = split_address(normalise(out))
        place.write(name, render_report(stored, local_path(folder.address), redact, marking).encode())
        typer.echo(f"Report: {out}")


@app.command()
def compare(old: Result, new: Result, store: StoreFlag = None, config: ConfigFlag = None) -> None:
    """Say what changed between two audits, beyond the intervals."""
    from leakgauge.store.history import read_result

    with exit_codes():
        print_comparison(*(read_result(given, _store(store, config)) for given in (old, new)))


@app.command()
def history(
    name: Annotated[str | None, typer.Argument(help="Only this model's audits.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")] = 30,
    as_json: Annotated[bool, typer.Option("--json", help="Print each whole result on a line.")] = False,
    store: StoreFlag = None,
    config: ConfigFlag = None,
) -> None:
    """List past audits, newest first."""
    from leakgauge.store import open_place
    from leakgauge.store.history import past_audits

    with exit_codes():
        results = islice(past_audits(open_place(_store(store, config)), name), limit)
        if as_json:
            for result in results:
                typer.echo(result.model_dump_json())
        else:
            print_history(results)


@app.command()
def download(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Pass it as --judges on the other machine.")],
    config: Annotated[str | None, _flag("FILE", "A YAML file that names other judges.")] = None,
) -> None:
    """Download all the judges into a folder, to carry to a machine without a network."""
    from leakgauge.models.checkpoints.downloads import download_judges
    from leakgauge.planning.judges import judge_names

    with exit_codes():
        for copy in download_judges(list(judge_names(_options(config=config)).values()), folder):
            typer.echo(copy)


@app.command()
def prune(
    older_than: Annotated[float, typer.Option(min=0, metavar="DAYS", help="Spare what is newer.")] = 7,
    models: Annotated[
        bool, typer.Option("--models", help="Also trained targets and copies of checkpoints.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    store: StoreFlag = None,
    config: ConfigFlag = None,
) -> None:
    """Free the space of cached steps. Results and reports stay."""
    from leakgauge.store import open_place, pruning

    with exit_codes():
        found = pruning.prune(open_place(_store(store, config)), older_than, models, dry_run)
        freed = "Would free" if dry_run else "Freed"
        titles = freed, "Kept as recent (--older-than)", "Kept as models (--models)"
        for title, entries in zip(titles, found, strict=True):
            size = filesize.decimal(sum(entry.size for entry in entries))
            typer.echo(f"{title}: {size} in {len(entries)} files")


def _options(**given: str | None) -> ServeOptions:
    problems = Problems()
    options = parse_options(ServeOptions, given, problems)
    if problems.found:
        raise problems.error()
    return options


def _store(store: str | None, config: str | None) -> str:
    return _options(store=store, config=config).store
