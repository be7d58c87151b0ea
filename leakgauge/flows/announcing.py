"""Shows a finished audit in the Prefect UI: its name and verdict, summary, classes and a link."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from prefect import get_client
from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from prefect.events import emit_event
from prefect.runtime import flow_run
from prefect.variables import Variable

from leakgauge.addresses import is_bucket
from leakgauge.comparison import SEVERITY
from leakgauge.digests import digest_of
from leakgauge.errors import first_line
from leakgauge.progress import console
from leakgauge.reports import wording
from leakgauge.reports.exports import plain, render_summary
from leakgauge.reports.study import ranking_table
from leakgauge.reports.tables import attack_table, class_table
from leakgauge.result import AuditResult
from leakgauge.service.connection import model_tag
from leakgauge.store.base import Place
from leakgauge.study_result import StudyResult

WORSE_EVENT = "leakgauge.verdict.worse"


def reports_variable(store: Place) -> str:
    """The Prefect variable in which `serve` leaves the address of this store's reports."""
    return f"leakgauge-reports-{digest_of(store.address)[:12]}"


@contextmanager
def _if_prefect_answers() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:  # the report itself is written, and stands
        console.print(f"Prefect did not take the summary: {first_line(error)}", style="yellow")


def _key(name: str) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '-', name.lower()).strip('-')[:40] or 'model'}-{digest_of(name)[:4]}"


def _link(out: str) -> str:
    """A presigned link would put a credential in Prefect's database."""
    return out.replace(" ", "%20") if is_bucket(out) else Path(out).absolute().as_uri()


@_if_prefect_answers()
def announce_study(study: StudyResult) -> None:
    create_table_artifact(ranking_table(study), key=f"{_key(study.title)}-ranking")
    create_link_artifact(
        _link(f"{study.out}/report.html"), "Open the report", key=f"{_key(study.title)}-study"
    )


@_if_prefect_answers()
def announce(result: AuditResult, store: Place) -> None:
    subject = wording.printable(wording.subject(result))
    name = subject if result.options["redact"] else result.name
    served, out = Variable.get(reports_variable(store)), f"{result.options['out']}/report.html"
    link = f"{served}/{result.id}" if served else _link(out)
    tags = {*flow_run.tags, model_tag(name), f"verdict:{result.verdict}"}
    if result.gate:
        tags.add("gate:passed" if result.gate.passed else "gate:failed")
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=f"{subject} · {result.verdict}", tags=sorted(tags))
    key = _key(name)
    create_markdown_artifact(render_summary(result), key=f"{key}-summary")
    for kind, rows in ("classes", class_table(result)), ("attacks", attack_table(result)):
        if rows:
            create_table_artifact(rows, key=f"{key}-{kind}")
    where = None if result.options["redact"] else f"Written to {plain(out)}"
    create_link_artifact(link, "Open the report", key=f"{key}-report", description=where)
    if result.earlier and SEVERITY[result.verdict] > SEVERITY[(last := result.earlier[0]).verdict]:
        model = {"prefect.resource.id": f"leakgauge.model.{key}", "prefect.resource.name": name}
        news = {"verdict": result.verdict, "previous": last.verdict, "differs": last.differs, "report": link}
        emit_event(WORSE_EVENT, resource=model, payload=news)
