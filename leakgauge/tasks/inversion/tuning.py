"""Fine-tunes the captioner and the zero-shot judge on the audited kind of image, and measures the gain."""

from dataclasses import dataclass
from typing import Any

import torch

from leakgauge.data.image_sets import ImageSet
from leakgauge.data.labels import label_columns
from leakgauge.models.checkpoints.source import Source
from leakgauge.sections.inversion.plan import InversionPlan
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.step import Run, step


@dataclass(frozen=True)
class Tuned:
    source: Source
    adapter: Artifact


Judge = Source | Tuned


@dataclass(frozen=True)
class Judges:
    captioner: Judge
    zero_shot: Judge


def load_judge(run: Run, kind: Any, judge: Judge) -> Any:
    return run.load(kind, judge) if isinstance(judge, Source) else run.load(_with_adapter, (kind, judge))


def _with_adapter(wanted: tuple[Any, Tuned], device: torch.device) -> Any:
    from leakgauge.models.training.lora import apply_adapter

    kind, tuned = wanted
    apply_adapter((judge := kind(tuned.source, device)).model, tuned.adapter.load())
    return judge


@step("tune_captioner", version=2)
def tune_captioner(
    run: Run, source: Source, images: ImageSet, labels: list[str], prompt: str | None, epochs: int, seed: int
) -> Payload:
    from leakgauge.models.judges.captioner import Captioner
    from leakgauge.models.training.lora import adapter_of

    names = [labels[column] for column in images.labels]
    return adapter_of(Captioner(source, run.device).tune(images, names, prompt, epochs, seed))


@step("tune_zero_shot", version=1)
def tune_zero_shot(
    run: Run, source: Source, images: ImageSet, labels: list[str], epochs: int, seed: int
) -> Payload:
    from leakgauge.models.judges.zero_shot import ZeroShot
    from leakgauge.models.training.lora import adapter_of

    return adapter_of(ZeroShot(source, run.device).tune(images, images.labels, labels, epochs, seed))


def stock_judges(plan: InversionPlan) -> Judges:
    return Judges(plan.judges["captioner"], plan.judges["zero_shot"])


def ready_judges(run: Run, plan: InversionPlan) -> Judges:
    if not (images := plan.tuning_images):
        return stock_judges(plan)
    labels, columns = label_columns(plan.names or [])
    images, options = images.relabel(dict(enumerate(columns))), plan.options
    captioner, zero_shot, epochs = plan.judges["captioner"], plan.judges["zero_shot"], options.tune_epochs
    (for_captions,) = tune_captioner.map(
        run, [(captioner, images, labels, options.prompt, epochs, options.seed)]
    )
    (for_labels,) = tune_zero_shot.map(run, [(zero_shot, images, labels, epochs, options.seed)])
    return Judges(Tuned(captioner, for_captions), Tuned(zero_shot, for_labels))
