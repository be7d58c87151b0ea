"""Assembles the record of an audit: what was run, on what, and what was left out."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import islice

from leakgauge.comparison import as_earlier, judge_gate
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
    NotTested,
    TargetRecord,
)
from leakgauge.store import history
from leakgauge.tasks.evaluation import RealImages
from leakgauge.tasks.inputs import MAX_CLASSES, MIN_HELD_OUT, Plan
from leakgauge.tasks.step import Run

TREND_LENGTH = 12
LIBRARIES = (
    "leakgauge",
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "scikit-learn",
    "numpy",
    "pillow",
    "prefect",
)


def make_result(
    run: Run,
    plan: Plan,
    target: Target,
    accuracies: list[float | None],
    real: RealImages,
    inversion: Inversion,
) -> AuditResult:
    verdict, reasons = inversion.verdict, list(inversion.reasons)
    if plan.options.classes_are_public:
        verdict = "inconclusive"
        reasons = [
            f"The classes are public, so inversion ({inversion.verdict}) is left out. Nothing else ran."
        ]
    now = datetime.now(UTC)
    result = AuditResult(
        id=history.new_id(now),
        name=plan.options.name or target.name,
        verdict=verdict,
        reasons=reasons,
        not_tested=[
            NotTested(what=what, reason=why) for what, why in _not_tested(plan, target, inversion).items()
        ],
        target=TargetRecord(
            **{
                name: getattr(target, name)
                for name in ("name", "sha256", "arch", "arch_sha256", "revision", "outputs")
            },
            **vars(target.preprocessing),
            access="weights",
            train_accuracy=accuracies[0],
            test_accuracy=accuracies[1],
        ),
        inversion=inversion,
        timings={name: round(seconds, 3) for name, seconds in run.timings.items()},
        cached=[name for name in run.timings if name not in run.computed],
        created=now.replace(microsecond=0),
        data=_data_record(plan, real),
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
    past = islice(history.past_audits(run.store.place, result.name), TREND_LENGTH)
    result.earlier = [as_earlier(old, result) for old in past]
    result.gate = judge_gate(result, plan.options.fail_on or {}, plan.baseline)
    return result


def _data_record(plan: Plan, real: RealImages) -> DataRecord | None:
    if plan.data is None:
        return None
    sets = {"train": plan.data.train, "held_out": plan.data.held_out, **(vars(real) if plan.covered else {})}
    records = {name: ImagesRecord(sha256=images.digest, count=len(images)) for name, images in sets.items()}
    return DataRecord(sets=records, unreadable=plan.data.unreadable, duplicates=plan.data.duplicates)


def _not_tested(plan: Plan, target: Target, inversion: Inversion) -> dict[str, str]:
    left = {"membership": "This version does not test whether single images were in the training data."}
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
            "The checkpoint records other training images than those in --data, which were used."
        )
    return left
