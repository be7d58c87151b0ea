"""Assembles the record of an audit: what was run, on what, and its verdict."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import islice
from typing import Any

from leakgauge.comparison import as_earlier, judge_gate
from leakgauge.kinds.contract import Plan, Ready
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.device import fast_dtype
from leakgauge.result import AuditResult, DataRecord, ImagesRecord, JudgeRecord, NotTested
from leakgauge.sections.contract import Answer, Skipped
from leakgauge.sections.overall import overall_finding
from leakgauge.store import history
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


def audit_result(run: Run, plan: Plan[Any], ready: Ready[Any], answers: dict[str, Answer]) -> AuditResult:
    options, now = plan.inputs.given, datetime.now(UTC)
    left_out, could_not_run = {}, {}
    judges: dict[str, Source] = {}
    for name, section in plan.sections().items():
        if isinstance(section, Skipped):
            left_out[name] = section.reason
            if section.prevents_low:
                could_not_run[name] = section.reason
        else:
            left_out |= answers[name].not_tested
            judges |= section.judges
    results: dict[str, Any] = {name: answer.result for name, answer in answers.items()}
    result = AuditResult(
        id=history.new_id(now),
        name=options.name or ready.record.name,
        verdict="inconclusive",
        reasons=[],
        not_tested=[NotTested(what=what, reason=why) for what, why in (left_out | ready.not_tested).items()],
        target=ready.record,
        **results,
        timings={name: round(seconds, 3) for name, seconds in run.timings.items()},
        attack_seconds={name: round(seconds, 3) for name, seconds in run.attack_seconds.items()},
        cached=[name for name in run.timings if name not in run.computed],
        created=now.replace(microsecond=0),
        data=_data_record(ready, answers),
        judges={
            role: JudgeRecord(name=judge.name, revision=judge.revision) for role, judge in judges.items()
        },
        options=options.model_dump(mode="json"),
        environment={
            "python": platform.python_version(),
            **{library: version(library) for library in LIBRARIES},
            "device": str(run.device),
            "precision": str(fast_dtype(run.device)).removeprefix("torch."),
        },
    )
    finding = overall_finding(result, could_not_run)
    result.verdict, result.reasons = finding.verdict, finding.reasons
    past = islice(history.past_audits(run.store.place, result.name), TREND_LENGTH)
    result.earlier = [as_earlier(old, result) for old in past]
    result.gate = judge_gate(result, options.fail_on or {}, plan.inputs.baseline)
    return result


def _data_record(ready: Ready[Any], answers: dict[str, Answer]) -> DataRecord | None:
    """With the images that the kind was given, and those that each section used."""
    if ready.data is None:
        return None
    used = {
        name: ImagesRecord(sha256=images.digest, count=len(images))
        for sets in (ready.images, *(answer.images for answer in answers.values()))
        for name, images in sets.items()
    }
    return ready.data.model_copy(update={"sets": ready.data.sets | used})
