"""Gathers the judges' readings into evidence, and scores it."""

from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_jsonable_python

from leakgauge.attacks import ATTACKS, CONTROL
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.labels import label_columns
from leakgauge.result import Inversion, Reconstruction, TunedJudge
from leakgauge.risk.choice import Standing
from leakgauge.risk.evidence import Evidence, Reading
from leakgauge.risk.scoring import Attempt, Rules, score_inversion
from leakgauge.risk.verdict import Doubt
from leakgauge.store import Payload
from leakgauge.tasks.evaluation import Evaluated
from leakgauge.tasks.inputs import Plan
from leakgauge.tasks.inversion import Reconstructions
from leakgauge.tasks.judging import Judged
from leakgauge.tasks.nearness import Nearness
from leakgauge.tasks.step import Run, step
from leakgauge.tasks.tuning import judge_accuracy


class Outcome(NamedTuple):
    """All that one attack gave."""

    made: Reconstructions
    judged: Judged
    evaluated: Evaluated | None
    nearness: Nearness | None


@step("score", version=3)
def _score(run: Run, attempts: list[Attempt], rules: Rules) -> Payload:
    return to_jsonable_python(score_inversion(attempts, rules))


def score(run: Run, plan: Plan, ceiling: ImageSet, outcomes: dict[str, Outcome]) -> Inversion:
    options = plan.options
    attempts = [_attempt(plan, name, ceiling, outcome) for name, outcome in outcomes.items()]
    fields = _score(run, attempts, Rules(options.weights, options.paper_bands, options.exposure_bands)).load()
    best = outcomes[fields["attack"]]
    for entry in fields["attacks"]:
        entry |= _details(plan, entry["name"], outcomes[entry["name"]], entry["name"] == fields["attack"])
    inversion = Inversion(
        **fields,
        steps=plan.steps(fields["attack"]),
        decoys=int(best.made.groups.max()) + 1 - len(plan.audited),
        evaluation_accuracy=best.evaluated and best.evaluated.evaluation_accuracy,
        proxy_accuracy=best.evaluated and best.evaluated.proxy_accuracy,
        prior=plan.prior and plan.prior.record,
        records=best.nearness and best.nearness.test,
        tuning=_tuning(plan, ceiling, best.judged),
    )
    for place, entry in enumerate(inversion.classes):
        for n, row in enumerate(np.flatnonzero(best.made.groups == place)):
            near = best.nearness.distances[row].round(4).tolist() if best.nearness else (None, None)
            entry.reconstructions.append(
                Reconstruction(
                    file=f"reconstructions/{entry.index}/{n}.png",
                    caption=best.judged.captions[row],
                    to_training=near[0],
                    to_held_out=near[1],
                )
            )
    return inversion


def _standing(plan: Plan, attack: str) -> Standing:
    return (
        "control"
        if attack == CONTROL
        else plan.prior.standing
        if plan.prior and ATTACKS[attack].prior
        else "plain"
    )


def _details(plan: Plan, attack: str, outcome: Outcome, decides: bool) -> dict[str, Any]:
    return {
        "steps": plan.steps(attack),
        "access": "labels" if plan.target.access == "labels" else ATTACKS[attack].access,
        "uses_prior": ATTACKS[attack].prior is not None,
        "queries": outcome.made.queries,
        "records": outcome.nearness and outcome.nearness.test,
        "folder": "reconstructions" if decides else f"attacks/{attack}",
        "may_show_real_images": _standing(plan, attack) in ("control", "private"),
    }


def _weakness(plan: Plan, attack: str) -> Doubt | None:
    if plan.doubts:
        return plan.doubts[0]
    if plan.target.access != "weights":
        reason = f"Attacks on {plan.target.access} alone are weak, so finding little proves little."
        return Doubt(reason, "Audit the weights: what they do not reveal, queries cannot.")
    if not ATTACKS[attack].strong or plan.steps(attack) < ATTACKS[attack].steps or plan.options.layer:
        reason = "The attack was not the default one at full strength, so finding little proves little."
        return Doubt(reason, "Run it again with fv in --attack, and without --steps or --layer.")
    return None


def _attempt(plan: Plan, attack: str, ceiling: ImageSet, outcome: Outcome) -> Attempt:
    made, judged, evaluated, _ = outcome
    readings, count, by_name = {"quality": evaluated.quality} if evaluated else {}, len(made), None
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
        standing=_standing(plan, attack),
    )


def _tuning(plan: Plan, ceiling: ImageSet, judged: Judged) -> dict[str, TunedJudge]:
    """On the images that give the ceilings, which no judge has learned from."""
    places = label_columns(plan.names or [])[1]
    return {
        role: TunedJudge(
            before=judge_accuracy(judged.untuned[loss], [places[label] for label in ceiling.labels]),
            after=judge_accuracy(
                judged.scores[loss][-len(ceiling) :], [places[label] for label in ceiling.labels]
            ),
        )
        for role, loss in (("captioner", "feature"), ("zero_shot", "label"))
        if judged.untuned
    }
