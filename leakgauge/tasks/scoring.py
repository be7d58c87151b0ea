"""Gathers the judges' readings into evidence, and scores it."""

import numpy as np
from pydantic_core import to_jsonable_python

from leakgauge.attacks import ATTACKS
from leakgauge.data.images import ImageSet
from leakgauge.result import Inversion, Reconstruction
from leakgauge.risk.evidence import Evidence, Reading
from leakgauge.risk.scoring import Attempt, Rules, score_inversion
from leakgauge.store import Payload
from leakgauge.tasks.evaluation import Evaluated
from leakgauge.tasks.inputs import Plan
from leakgauge.tasks.inversion import Reconstructions
from leakgauge.tasks.judging import Judged, label_columns
from leakgauge.tasks.step import Run, step


@step("score", version=1)
def _score(run: Run, evidence: Evidence, attempt: Attempt, rules: Rules) -> Payload:
    return to_jsonable_python(score_inversion(evidence, attempt, rules))


def score(
    run: Run,
    plan: Plan,
    made: Reconstructions,
    ceiling: ImageSet,
    judged: Judged,
    evaluated: Evaluated | None,
) -> Inversion:
    options, count = plan.options, len(made)
    readings = {"quality": evaluated.quality} if evaluated else {}
    if plan.names:
        places = label_columns(plan.names)[1]
        columns = [places[output] for output in plan.audited]
        for name, scores in sorted(judged.scores.items()):
            readings[name] = Reading(scores[:count], columns, scores[count:] if ceiling else None)
    evidence = Evidence(
        classes=len(plan.audited),
        groups=made.groups,
        trials=made.trials,
        readings=readings,
        word_scores=judged.word_scores[:count],
        real_groups=np.searchsorted(plan.audited, ceiling.labels) if ceiling else None,
        stealing=evaluated.stealing if evaluated else None,
    )
    attempt = Attempt(
        outputs=plan.audited,
        names=plan.names and [plan.names[output] for output in plan.audited],
        guesses=judged.guesses,
        same_meaning=judged.same_meaning,
        retention=made.retention,
        full_strength=ATTACKS[options.attack].strong and plan.steps >= ATTACKS[options.attack].steps,
    )
    rules = Rules(options.weights, options.paper_bands, options.exposure_bands)
    inversion = Inversion(
        **_score(run, evidence, attempt, rules).load(),
        attack=options.attack,
        steps=plan.steps,
        decoys=int(made.groups.max()) + 1 - len(plan.audited),
        evaluation_accuracy=evaluated and evaluated.evaluation_accuracy,
        proxy_accuracy=evaluated and evaluated.proxy_accuracy,
    )
    for place, entry in enumerate(inversion.classes):
        entry.reconstructions = [
            Reconstruction(file=f"reconstructions/{entry.index}/{n}.png", caption=judged.captions[row])
            for n, row in enumerate(np.flatnonzero(made.groups == place))
        ]
    return inversion
