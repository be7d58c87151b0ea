"""The audit of one model, whatever its kind."""

from pathlib import Path
from typing import Any

from leakgauge.comparison import raise_gate_errors
from leakgauge.config import AuditOptions, parse_options
from leakgauge.errors import Problems
from leakgauge.flows.announcing import announce
from leakgauge.flows.cluster import dask_cluster
from leakgauge.flows.publishing import publish
from leakgauge.flows.record import audit_result
from leakgauge.flows.session import run_flow
from leakgauge.kinds import plan_audit
from leakgauge.kinds.contract import Plan
from leakgauge.models.checkpoints.loading import Live
from leakgauge.planning.data_and_arch import split_off_objects
from leakgauge.progress import console
from leakgauge.reports.wording import REDACTED
from leakgauge.result import AuditResult
from leakgauge.sections.contract import Answer, Skipped
from leakgauge.store import ArtifactLost, open_place, open_store
from leakgauge.tasks.step import Run


def run_audit(given: dict[str, Any], live: Live | None = None) -> AuditResult:
    """By hand: the inputs are checked before a flow run starts."""
    problems = Problems()
    given, objects = split_off_objects(given)
    options = parse_options(AuditOptions, given, problems)
    plan = plan_audit(options, live, problems, objects)
    console.print(plan.describe(), soft_wrap=True)
    run = Run(open_store(options.store), plan.inputs.device, redact=options.redact)
    subject = options.name or (REDACTED if options.redact else plan.target.name)
    return run_flow("audit", subject, run, lambda: _audit(run, plan))


def audit_in_flow(options: AuditOptions, model: Path | None) -> AuditResult:
    """For a deployment, whose flow run has started already."""
    plan = plan_audit(options, model, Problems())
    run = Run(open_store(options.store), plan.inputs.device, redact=options.redact)
    try:
        return _audit(run, plan)
    finally:
        run.loaded.clear()  # a nightly run goes on to other models


def run_sections(run: Run, plan: Plan[Any]) -> tuple[AuditResult, list[Answer]]:
    ready = plan.make_ready(run)
    answers = {
        name: section.run(run, ready.target)
        for name, section in plan.sections().items()
        if not isinstance(section, Skipped)
    }
    return audit_result(run, plan, ready, answers), list(answers.values())


def _audit(run: Run, plan: Plan[Any]) -> AuditResult:
    options = plan.inputs.given

    def steps() -> AuditResult:
        result, answers = run_sections(run, plan)
        run.task("report", lambda: publish(result, answers, open_place(options.out), run.store.place))
        return result

    with dask_cluster(options.dask, options.device) as run.cluster:
        try:
            result = steps()
        except ArtifactLost:  # pruned or damaged under our feet: only that step is computed again
            result = steps()
    announce(result, run.store.place)
    raise_gate_errors(result.gate)
    return result
