"""The audit of an image classifier."""

from pathlib import Path
from typing import Any

from torch import nn

from leakgauge.comparison import raise_gate_errors
from leakgauge.config import AuditOptions, parse_options
from leakgauge.data.images import ImageSet
from leakgauge.errors import Problems
from leakgauge.flows.session import run_flow
from leakgauge.result import AuditResult
from leakgauge.store import ArtifactLost, open_place, open_store
from leakgauge.store.checkpoints import is_kept, keep
from leakgauge.tasks.announcing import announce
from leakgauge.tasks.cluster import dask_cluster
from leakgauge.tasks.evaluation import RealImages, evaluate_and_steal
from leakgauge.tasks.inputs import Plan, check_fit, plan_audit
from leakgauge.tasks.inversion import BATCH, reconstruct
from leakgauge.tasks.judging import judge
from leakgauge.tasks.publishing import Attachments, publish
from leakgauge.tasks.record import make_result
from leakgauge.tasks.scoring import score
from leakgauge.tasks.step import Run
from leakgauge.tasks.training import accuracy, trained_target


def run_audit(given: dict[str, Any], module: nn.Module | None = None) -> AuditResult:
    """By hand: the inputs are checked before a flow run starts."""
    problems = Problems()
    plan = plan_audit(parse_options(AuditOptions, given, problems), module, problems)
    options, run = plan.options, Run(open_store(plan.options.store), plan.device)
    subject = options.name or ("Redacted model" if options.redact else plan.target.name)
    return run_flow("audit", subject, run, lambda: _audit(run, plan))


def audit_in_flow(options: AuditOptions, model: Path | None) -> AuditResult:
    """For a deployment, whose flow run has started already."""
    plan = plan_audit(options, model, Problems())
    return _audit(Run(open_store(options.store), plan.device), plan)


def _audit(run: Run, plan: Plan) -> AuditResult:
    with dask_cluster(plan.options.dask, plan.options.device) as run.cluster:
        try:
            result = _steps(run, plan)
        except ArtifactLost:  # pruned or damaged under our feet: only that step is computed again
            result = _steps(run, plan)
    announce(result, run.store.place)
    raise_gate_errors(result.gate)
    return result


def _steps(run: Run, plan: Plan) -> AuditResult:
    options, target, store = plan.options, plan.target, run.store.place
    if (file := plan.checkpoint) and not is_kept(store, target.sha256):
        run.task("keep_checkpoint", lambda: keep(store, file))
    if plan.training:
        target, _ = trained_target(run, plan.training)
        if plan.names and not options.allow_chance:
            check_fit(target, plan.train, plan.names, run.device)
    accuracies = [accuracy(run, target, images) for images in (plan.train, plan.held_out)]
    real = RealImages.of(plan)
    made = reconstruct(run, plan, target)
    judged = judge(run, plan, made, real.ceiling.batches(BATCH))
    evaluated = evaluate_and_steal(run, plan, made, real) if plan.covered else None
    inversion = score(run, plan, made, real.ceiling, judged, evaluated)
    result = make_result(run, plan, target, accuracies, real, inversion)
    shown = plan.train if options.show_private_images and not options.redact else ImageSet()
    run.task("report", lambda: publish(result, Attachments(made, shown), open_place(options.out), store))
    return result
