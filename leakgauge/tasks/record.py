"""Assembles the record of an audit: what was run, on what, and what was left out."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import islice

from leakgauge.attacks.membership import FAMILIES
from leakgauge.comparison import SEVERITY, as_earlier, judge_gate
from leakgauge.config import AuditOptions
from leakgauge.data.labels import readable
from leakgauge.errors import first_few
from leakgauge.models.device import fast_dtype
from leakgauge.models.target import Target
from leakgauge.result import (
    AuditResult,
    DataRecord,
    ImagesRecord,
    Inversion,
    JudgeRecord,
    Membership,
    NotTested,
    TargetRecord,
    Verdict,
)
from leakgauge.store import history
from leakgauge.tasks.evaluation import RealImages
from leakgauge.tasks.fetching import Setting
from leakgauge.tasks.inputs import MAX_CLASSES, MIN_HELD_OUT, Plan
from leakgauge.tasks.membership.study import Study
from leakgauge.tasks.membership.vlm_inputs import VLMPlan
from leakgauge.tasks.step import Run

TREND_LENGTH = 12
LIBRARIES = (
    "leakgauge",
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "peft",
    "scikit-learn",
    "numpy",
    "pillow",
    "prefect",
)


def classifier_result(
    run: Run,
    plan: Plan,
    target: Target,
    accuracies: list[float | None],
    real: RealImages,
    inversion: Inversion,
    membership: Membership | None,
) -> AuditResult:
    subject = TargetRecord(
        **{
            name: getattr(target, name)
            for name in ("name", "sha256", "arch", "arch_sha256", "revision", "outputs")
        },
        **vars(target.preprocessing),
        access="weights",
        train_accuracy=accuracies[0],
        test_accuracy=accuracies[1],
    )
    left = _not_tested(plan, target, inversion) | _membership_not_tested(plan.options, plan.study, membership)
    return _result(run, plan, subject, _data_record(plan, real), left, inversion, membership)


def vlm_result(run: Run, plan: VLMPlan, membership: Membership) -> AuditResult:
    left = {"inversion": "It rebuilds a classifier's classes, and this model has none."}
    left |= _membership_not_tested(plan.options, plan.study, membership)
    if not (subject := plan.target).base:
        left["the model before fine-tuning"] = (
            "It is a second control, and needs the weights and an adapter or --base."
        )
    return _result(run, plan, subject, plan.data, left, None, membership)


def _overall(result: AuditResult) -> tuple[Verdict, list[str]]:
    """The worst section's verdict and reasons, and then the other's verdict."""
    sections, counted = result.sections(), result.counted_sections()
    worst = max(counted, key=lambda name: SEVERITY[sections[name].verdict], default=None)
    others = [
        f"{name.capitalize()} on its own: {section.verdict}."
        if name in counted
        else f"The classes are public, so inversion ({section.verdict}) is left out."
        for name, section in sections.items()
        if name != worst
    ]
    if worst is None:
        return "inconclusive", [*others, "Nothing else ran."]
    return sections[worst].verdict, sections[worst].reasons + others


def _result(
    run: Run,
    plan: Setting,
    target: TargetRecord,
    data: DataRecord | None,
    not_tested: dict[str, str],
    inversion: Inversion | None,
    membership: Membership | None,
) -> AuditResult:
    now = datetime.now(UTC)
    result = AuditResult(
        id=history.new_id(now),
        name=plan.options.name or target.name,
        verdict="inconclusive",
        reasons=[],
        not_tested=[NotTested(what=what, reason=why) for what, why in not_tested.items()],
        target=target,
        inversion=inversion,
        membership=membership,
        timings={name: round(seconds, 3) for name, seconds in run.timings.items()},
        cached=[name for name in run.timings if name not in run.computed],
        created=now.replace(microsecond=0),
        data=data,
        judges={
            role: JudgeRecord(name=judge.name, revision=judge.revision) for role, judge in plan.judges.items()
        },
        options=plan.options.model_dump(mode="json"),
        environment={
            "python": platform.python_version(),
            **{library: version(library) for library in LIBRARIES},
            "device": str(run.device),
            "precision": str(fast_dtype(run.device)).removeprefix("torch."),
        },
    )
    result.verdict, result.reasons = _overall(result)
    past = islice(history.past_audits(run.store.place, result.name), TREND_LENGTH)
    result.earlier = [as_earlier(old, result) for old in past]
    result.gate = judge_gate(result, plan.options.fail_on or {}, plan.baseline)
    return result


def _data_record(plan: Plan, real: RealImages) -> DataRecord | None:
    if plan.data is None:
        return None
    sets = {"train": plan.data.train, "held_out": plan.data.held_out, **(vars(real) if plan.covered else {})}
    if study := plan.study:
        sets |= {"members": study.members, "non_members": study.non_members}
    records = {name: ImagesRecord(sha256=images.digest, count=len(images)) for name, images in sets.items()}
    return DataRecord(sets=records, unreadable=plan.data.unreadable, duplicates=plan.data.duplicates)


def _not_tested(plan: Plan, target: Target, inversion: Inversion) -> dict[str, str]:
    left = {}
    no_images = f"It needs --data, with training images and {MIN_HELD_OUT} held-out images of each class."
    no_names = "It needs class names, from --labels or --data."
    for name, measure in inversion.losses:
        if measure is None:
            why = no_names if name in ("feature", "label") else no_images
            left[f"inversion.losses.{name}"] = (
                "It needs two or more audited classes." if plan.covered else why
            )
    if not plan.names:
        left |= {f"inversion.{name}": no_names for name in ("wcal", "exposure", "blind_guess")}
    elif inversion.exposure is None:
        left["inversion.exposure"] = "The weighted losses have no room between their floor and their ceiling."
    if not plan.covered:
        left["ceilings"] = "They need held-out images, from --data."
    if not plan.train:
        left["target.train_accuracy"] = "It needs --data."
    if not plan.held_out:
        left["target.test_accuracy"] = "It needs --data with a test/ or val/ folder."
    if others := [output for output in range(target.outputs) if output not in plan.audited]:
        names = first_few([readable(plan.names[output]) if plan.names else str(output) for output in others])
        if plan.options.classes:
            why = "They were not chosen with --classes."
        elif len(plan.audited) == MAX_CLASSES:
            why = f"By default, an audit takes a seeded sample of {MAX_CLASSES}. Name others with --classes."
        else:
            why = f"They lack training images, or {MIN_HELD_OUT} held-out ones."
        left["classes"] = f"{len(others)} of the {target.outputs} were not audited ({names}). {why}"
    if plan.data and target.trained_on not in (None, plan.data.train.digest):
        left["training images"] = (
            "The checkpoint records other training images than those in --data, which inversion used."
        )
    return left


def _membership_not_tested(
    options: AuditOptions, study: Study | None, section: Membership | None
) -> dict[str, str]:
    if not study or not section:
        why = "It needs --data, with training and held-out images of the same classes."
        return {"membership": "It was turned off." if options.membership == "none" else why}
    if not section.blind:
        return {"membership.auc": section.reasons[0]}
    left = {}
    for name, needed in ("tpr_at_1_fpr", 500), ("tpr_at_01_fpr", 5000):
        if getattr(section.blind, name) is None:
            left[f"membership.{name}"] = (
                f"It needs {needed:,} non-members, and there were {section.non_members:,}."
            )
    others = [
        name for name, family in FAMILIES.items() if study.kind in family.kinds and name not in study.families
    ]
    if unasked := [name for name in others if name != "caption"]:
        left["membership.attacks"] = f"{', '.join(unasked)}. --membership all runs them."
    if "caption" in others:
        left["membership.captions"] = "It needs --captions."
    if "projector-update" in study.families and "projector_update" not in section.attacks:
        left["membership.projector"] = (
            "It needs the earlier model, and a projector that narrows and was trained whole."
        )
    return left
