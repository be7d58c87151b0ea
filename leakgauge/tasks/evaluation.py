"""Trains the evaluation model and the proxies, and runs them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leakgauge.data.images import ImageSet, Pictures
from leakgauge.models.evaluation import Backbone, Evaluator, FrozenEvaluator
from leakgauge.models.source import Source
from leakgauge.risk.detection import Floats
from leakgauge.risk.evidence import Reading, Stealing
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.inputs import Plan
from leakgauge.tasks.inversion import BATCH, Reconstructions, noise
from leakgauge.tasks.judging import stack
from leakgauge.tasks.step import Run, step

MAX_PROXY_IMAGES = 2000


@dataclass(frozen=True)
class RealImages:
    """Disjoint samples, labelled by the target's outputs. None of them depends on the checkpoint."""

    evaluation: ImageSet  # trains the evaluation model
    ceiling: ImageSet
    private: ImageSet  # scores the proxies

    @classmethod
    def of(cls, plan: Plan) -> "RealImages":
        """The third part of the held-out images is kept for the attacker."""
        held_out, classes = plan.held_out.only(plan.covered), len(plan.covered)
        return cls(
            held_out.part(0, of=3).sample(max(1000, 10 * classes)),
            held_out.part(1, of=3).only(plan.audited).sample(max(100, 10 * len(plan.audited))),
            plan.train.only(plan.audited).per_class(100),
        )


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


@step("embed_for_evaluation", version=1)
def _features(run: Run, backbone: Source, pictures: Pictures) -> Payload:
    return {"values": run.load(Backbone, backbone).features(pictures)}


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
    """From an evaluation model for some steps, or from nothing. Only its logits on the tests are kept."""
    if start:
        state = evaluator.continue_training(start[0].load(), images.load(), labels, start[1], run.device)
    else:
        state = evaluator.train(images.load(), labels, run.device)
    return {str(index): evaluator.logits(state, test.load(), run.device) for index, test in enumerate(tests)}


@dataclass(frozen=True)
class Evaluated:
    quality: Reading
    stealing: Stealing
    evaluation_accuracy: float
    proxy_accuracy: float


def evaluate_and_steal(run: Run, plan: Plan, made: Reconstructions, real: RealImages) -> Evaluated:
    evaluator = plan.evaluator

    def prepared(pictures: Pictures) -> Inputs:
        frozen = isinstance(evaluator, FrozenEvaluator)
        return Inputs([_features(run, evaluator.source, pictures) if frozen else pictures])

    def labels(images: ImageSet, among: list[int]) -> list[int]:
        return [among.index(label) for label in images.labels]

    model = train_evaluation_model(
        run, evaluator, prepared(real.evaluation), labels(real.evaluation, plan.covered)
    )
    columns = [plan.covered.index(output) for output in plan.audited]
    batches, ceiling, private = (
        [prepared(b) for b in made.batches],
        prepared(real.ceiling),
        prepared(real.private),
    )
    scores = stack([evaluate(run, evaluator, model, batch) for batch in batches])
    on_real = stack([evaluate(run, evaluator, model, ceiling)])
    real_labels = labels(real.ceiling, plan.covered)

    def continued(images: Inputs, wanted: list[int], *more: Inputs) -> Payload:
        return train_proxy(
            run, evaluator, (model, plan.options.proxy_steps), images, wanted, [private, *more]
        ).load()

    def alone(images: Inputs, wanted: list[int]) -> Floats:
        return train_proxy(run, evaluator, None, images, wanted, [private]).load()["0"]

    def chosen(mask: Any) -> tuple[Inputs, list[int]]:
        """The reconstructions under a mask, thinned evenly past the limit, and their groups."""
        rows = np.flatnonzero(mask)
        rows = rows[:: -(-len(rows) // MAX_PROXY_IMAGES)]
        return Inputs([batch.parts[0] for batch in batches], rows.tolist()), made.groups[rows].tolist()

    decoys, several = made.groups >= len(columns), len(columns) > 1
    proxies, from_nothing = [], []
    for trial in range(plan.options.trials):
        images, groups = chosen((made.trials == trial) & ~decoys)
        proxies.append(continued(images, [columns[group] for group in groups], ceiling))
        if several:
            from_nothing.append(alone(*chosen((made.trials == trial) | decoys)))
    noise_labels = columns * max(1, min(plan.options.per_class, 2 * BATCH // len(columns)))
    stealing = Stealing(
        private=np.array(labels(real.private, plan.audited)),
        columns=columns,
        continued=[proxy["0"] for proxy in proxies],
        on_noise=continued(prepared(noise(run, len(noise_labels))), noise_labels)["0"],
        on_real=continued(ceiling, real_labels)["0"],
        alone=from_nothing,
        alone_on_real=alone(ceiling, labels(real.ceiling, plan.audited)) if several else None,
    )
    accuracies = [
        float(np.mean(logits.argmax(1) == real_labels)) for logits in (on_real, *(p["1"] for p in proxies))
    ]
    return Evaluated(
        Reading(scores, columns, on_real), stealing, accuracies[0], float(np.mean(accuracies[1:]))
    )
