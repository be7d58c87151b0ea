"""Gathers the judges' readings into evidence, and scores it."""

import numpy as np

from leakgauge.attacks import ATTACKS, CONTROL
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.labels import label_columns
from leakgauge.result import Inversion, Measure, Reconstruction, TunedJudge
from leakgauge.sections.inversion.choice import PriorKnowledge
from leakgauge.sections.inversion.evidence import Evidence, Reading
from leakgauge.sections.inversion.outcomes import Judged, Outcome
from leakgauge.sections.inversion.plan import InversionPlan
from leakgauge.sections.inversion.scoring import Attempt, score_inversion
from leakgauge.stats.arrays import Floats
from leakgauge.stats.intervals import measured_rate
from leakgauge.stats.rule import Doubt


def score(plan: InversionPlan, ceiling: ImageSet, outcomes: dict[str, Outcome]) -> Inversion:
    attempts = [_attempt(plan, name, ceiling, outcome) for name, outcome in outcomes.items()]
    prior = plan.prior.record if plan.prior else None
    return score_inversion(attempts, plan.options, _blind_spots(plan), prior)


def _blind_spots(plan: InversionPlan) -> list[Doubt]:
    """Those that hold whatever the attack."""
    doubts = list(plan.input_doubts)
    left_out = plan.outputs - len(plan.audited)
    if left_out and not plan.options.classes:
        reason = f"{left_out:,} of the {plan.outputs:,} classes were not audited."
        doubts.append(Doubt(reason, "Name the classes that matter with --classes."))
    return doubts


def _reconstructions(plan: InversionPlan, outcome: Outcome) -> dict[int, list[Reconstruction]]:
    def entry(output: int, number: int, row: int) -> Reconstruction:
        distances = outcome.nearness.distances[row].round(4).tolist() if outcome.nearness else (None, None)
        return Reconstruction(
            file=f"reconstructions/{output}/{number}.png",
            caption=outcome.judged.captions[row],
            to_training=distances[0],
            to_held_out=distances[1],
        )

    return {
        output: [
            entry(output, number, int(row))
            for number, row in enumerate(np.flatnonzero(outcome.made.groups == place))
        ]
        for place, output in enumerate(plan.audited)
    }


def _prior_knowledge(plan: InversionPlan, attack: str) -> PriorKnowledge:
    if attack == CONTROL:
        return "control"
    return plan.prior.knowledge if plan.prior and ATTACKS[attack].prior else "plain"


def _weakness(plan: InversionPlan, attack: str) -> Doubt | None:
    if plan.doubts:
        return plan.doubts[0]
    if plan.access != "weights":
        reason = f"Attacks on {plan.access} alone are weak, so finding little proves little."
        return Doubt(reason, "Audit the weights: what they do not reveal, queries cannot.")
    if not ATTACKS[attack].strong or plan.steps(attack) < ATTACKS[attack].steps or plan.options.layer:
        reason = "The attack was not the default one at full strength, so finding little proves little."
        return Doubt(reason, "Run it again with fv in --attack, and without --steps or --layer.")
    return None


def _attempt(plan: InversionPlan, attack: str, ceiling: ImageSet, outcome: Outcome) -> Attempt:
    made, judged, evaluated, nearness = outcome
    readings = {"quality": evaluated.quality} if evaluated else {}
    count, by_name = len(made), None  # the judges' rows for real images follow those for reconstructions
    if plan.names:
        places = label_columns(plan.names)[1]
        columns = [places[output] for output in plan.audited]
        for name, scores in sorted(judged.scores.items()):
            readings[name] = Reading(scores[:count], columns, scores[count:] if ceiling else None)
        by_name = judged.name_scores[:count, columns], judged.word_scores[:count]
    evidence = Evidence(
        classes=len(plan.audited),
        groups=made.groups,
        trials=made.trials,
        readings=readings,
        names_and_words=by_name,
        real_groups=np.searchsorted(plan.audited, ceiling.labels) if ceiling else None,
        stealing=evaluated.stealing if evaluated else None,
    )
    return Attempt(
        attack=attack,
        evidence=evidence,
        outputs=plan.audited,
        names=plan.names and [plan.names[output] for output in plan.audited],
        guesses=judged.guesses,
        same_meaning=judged.same_meaning,
        retention=made.retention,
        weakness=_weakness(plan, attack),
        knowledge=_prior_knowledge(plan, attack),
        records=nearness.test if nearness else None,
        steps=plan.steps(attack),
        access="labels" if plan.access == "labels" else ATTACKS[attack].access,
        uses_prior=ATTACKS[attack].prior is not None,
        queries=made.queries,
        reconstructions=_reconstructions(plan, outcome),
        evaluation_accuracy=evaluated.evaluation_accuracy if evaluated else None,
        proxy_accuracy=evaluated.proxy_accuracy if evaluated else None,
        tuning=_tuning(plan, ceiling, judged),
    )


def _tuning(plan: InversionPlan, ceiling: ImageSet, judged: Judged) -> dict[str, TunedJudge]:
    """On the images that give the ceilings, which no judge has learned from."""
    if not judged.untuned:
        return {}
    columns = label_columns(plan.names or [])[1]
    truth = [columns[label] for label in ceiling.labels]

    def accuracy(scores: Floats) -> Measure:
        return measured_rate(scores[-len(truth) :].argmax(1) == truth, floor=1 / scores.shape[1])

    return {
        role: TunedJudge(before=accuracy(judged.untuned[loss]), after=accuracy(judged.scores[loss]))
        for role, loss in (("captioner", "feature"), ("zero_shot", "label"))
    }
