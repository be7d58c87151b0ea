"""The audit of an image classifier."""

from typing import Any

from torch import nn

from leakgauge.config import AuditOptions, parse_options
from leakgauge.data.images import ImageSet
from leakgauge.errors import Problems
from leakgauge.flows.session import run_flow
from leakgauge.result import AuditResult
from leakgauge.store import Folder, Store
from leakgauge.tasks.evaluation import RealImages, evaluate_and_steal
from leakgauge.tasks.inputs import Plan, check_fit, plan_audit
from leakgauge.tasks.inversion import reconstruct
from leakgauge.tasks.judging import judge
from leakgauge.tasks.publishing import publish
from leakgauge.tasks.record import make_result
from leakgauge.tasks.scoring import score
from leakgauge.tasks.step import Run
from leakgauge.tasks.training import accuracy, trained_target


def run_audit(given: dict[str, Any], module: nn.Module | None = None) -> AuditResult:
    problems = Problems()
    plan = plan_audit(parse_options(AuditOptions, given, problems), module, problems)
    run = Run(Store(Folder(plan.options.store)), plan.device)
    return run_flow("audit", plan.target.name, run, lambda: audit(run, plan))


def audit(run: Run, plan: Plan) -> AuditResult:
    options, target = plan.options, plan.target
    if plan.training:
        target, _ = trained_target(run, plan.training)
        if plan.names and not options.allow_chance:
            check_fit(target, plan.train, plan.names, run.device)
    accuracies = [accuracy(run, target, images) for images in (plan.train, plan.held_out)]
    real = RealImages.of(plan)
    made = reconstruct(run, plan, target)
    judged = judge(run, plan, made, [real.ceiling] if plan.covered else [])
    evaluated = evaluate_and_steal(run, plan, made, real) if plan.covered else None
    inversion = score(run, plan, made, real.ceiling, judged, evaluated)
    result = make_result(run, plan, target, accuracies, real, inversion)
    shown = plan.train if options.show_private_images and not options.redact else ImageSet()
    run.task("report", lambda: publish(result, made, judged.captions, shown, options.out))
    return result
