"""Trains the evaluation model and the proxies, and runs them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import Pictures
from leakgauge.models.judges.evaluation import Evaluator, FrozenEvaluator
from leakgauge.sections.inversion.evidence import Reading, Stealing
from leakgauge.sections.inversion.outcomes import Evaluated, Reconstructions
from leakgauge.sections.inversion.plan import InversionPlan, RealImages
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.features import FEATURES_IN_A_TASK, embed, stack
from leakgauge.tasks.inversion.reconstruction import noise
from leakgauge.tasks.step import Run, step

MAX_PROXY_IMAGES = 2000
MAX_NOISE_IMAGES = 200


@dataclass(frozen=True)
class Inputs:
    """Batches of features for a frozen evaluator, or of pictures for a fine-tuned one."""

    parts: list[Any]
    rows: list[int] | None = None  # where only some are meant

    def load(self) -> Any:
        if isinstance(self.parts[0], Artifact):
            return stack(self.parts)[self.rows or slice(None)]
        if len(self.parts) == 1 and self.rows is None:
            return self.parts[0]
        places = [(part, row) for part in self.parts for row in range(len(part))]
        return [part[row] for part, row in (places[index] for index in self.rows or range(len(places)))]


@step("train_evaluation_model", version=1)
def train_evaluation_model(run: Run, evaluator: Evaluator, images: Inputs, labels: list[int]) -> Payload:
    return evaluator.train(images.load(), labels, run.device)


@step("evaluate", version=1)
def evaluate(run: Run, evaluator: Evaluator, model: Artifact, images: Inputs) -> Payload:
    return {"values": evaluator.logits(model.load(), images.load(), run.device)}


@step("train_proxy", version=1)
def train_proxy(
    run: Run,
    evaluator: Evaluator,
    start: tuple[Artifact, int] | None,
    images: Inputs,
    labels: list[int],
    tests: list[Inputs],
) -> Payload:
    """From an evaluation model for some steps, or from nothing. Keeps its logits on each test, by number."""
    if start:
        state = evaluator.continue_training(start[0].load(), images.load(), labels, start[1], run.device)
    else:
        state = evaluator.train(images.load(), labels, run.device)
    return {str(index): evaluator.logits(state, test.load(), run.device) for index, test in enumerate(tests)}


def evaluate_and_steal(run: Run, plan: InversionPlan, made: Reconstructions, real: RealImages) -> Evaluated:
    evaluator = plan.evaluator

    def prepared(*sets: Pictures) -> list[Inputs]:
        if not isinstance(evaluator, FrozenEvaluator):
            return [Inputs([pictures]) for pictures in sets]
        parts = [each.batches(FEATURES_IN_A_TASK) if isinstance(each, ImageSet) else [each] for each in sets]
        features = iter(embed.map(run, [(evaluator.source, part) for each in parts for part in each]))
        return [Inputs([next(features) for _ in each]) for each in parts]

    def labels(images: ImageSet, among: list[int]) -> list[int]:
        return [among.index(label) for label in images.labels]

    def chosen(mask: Any) -> tuple[Inputs, list[int]]:
        """The reconstructions under a mask, thinned evenly past the limit, and their groups."""
        rows = np.flatnonzero(mask)
        rows = rows[:: math.ceil(len(rows) / MAX_PROXY_IMAGES)]
        return Inputs([batch.parts[0] for batch in batches], rows.tolist()), made.groups[rows].tolist()

    columns = [plan.covered.index(output) for output in plan.audited]
    noise_labels = columns * max(1, min(plan.options.per_class, MAX_NOISE_IMAGES // len(columns)))
    public, private, ceiling, noisy, *batches = prepared(
        real.evaluation, real.private, real.ceiling, noise(run, len(noise_labels)), *made.batches
    )
    (model,) = train_evaluation_model.map(run, [(evaluator, public, labels(real.evaluation, plan.covered))])
    *read, read_real = evaluate.map(run, [(evaluator, model, batch) for batch in (*batches, ceiling)])
    on_real, real_labels = stack([read_real]), labels(real.ceiling, plan.covered)

    def proxies(
        start: tuple[Artifact, int] | None, lessons: list[tuple[Inputs, list[int], list[Inputs]]]
    ) -> list[Payload]:
        """A lesson is the images, their labels, and the sets that the proxy is then tested on."""
        calls = [(evaluator, start, *lesson) for lesson in lessons]
        return [proxy.load() for proxy in train_proxy.map(run, calls)]

    decoys = made.groups >= len(columns)
    trials = [made.trials == trial for trial in range(plan.options.trials)]
    lessons = [chosen(trial & ~decoys) for trial in trials]
    *continued, on_noise, on_ceiling = proxies(
        (model, plan.options.proxy_steps),
        [(images, [columns[group] for group in groups], [private, ceiling]) for images, groups in lessons]
        + [(noisy, noise_labels, [private]), (ceiling, real_labels, [private])],
    )
    lessons = [chosen(trial | decoys) for trial in trials] + [(ceiling, labels(real.ceiling, plan.audited))]
    tested = [(*lesson, [private]) for lesson in lessons if len(columns) > 1]
    alone = [proxy["0"] for proxy in proxies(None, tested)]
    stealing = Stealing(
        private=np.array(labels(real.private, plan.audited)),
        columns=columns,
        continued=[proxy["0"] for proxy in continued],
        on_noise=on_noise["0"],
        on_real=on_ceiling["0"],
        alone=alone[:-1],
        alone_on_real=alone[-1] if alone else None,
    )
    accuracy = float(np.mean(on_real.argmax(1) == real_labels))
    proxy_accuracy = float(np.mean([np.mean(proxy["1"].argmax(1) == real_labels) for proxy in continued]))
    return Evaluated(Reading(stack(read), columns, on_real), stealing, accuracy, proxy_accuracy)
