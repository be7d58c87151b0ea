"""Conditions 3 and 4 of the rule for `low`: the strongest attack ran, and it found a planted leak."""

from scipy.special import ndtr

from leakgauge.attacks.membership import FAMILIES
from leakgauge.attacks.membership.weight_change.control import DOSE, Planted
from leakgauge.result import PositiveControl
from leakgauge.sections.membership.cohort import IMAGES_FOR_LOW, Cohort
from leakgauge.stats.roc import auc
from leakgauge.stats.rule import Doubt

LEVEL = 0.005  # how often an attack that sees nothing passes
MAX_OVERDOSE = 1.5  # times the dose; finding a heavier leak proves nothing about a light one
GATE_ON_A_BASELINE = "To gate on membership, pass --baseline with an audit that you have approved."
UNKNOWN_BASE = Doubt(
    "The weights that training started from are not known, and an attacker who knows them sees far more.",
    "Name them with --base, or pass --base none for a classifier that was trained from scratch.",
)


def judge_control(planted: Planted) -> PositiveControl:
    """An attack from the wrong base can still feel the dose, as the loss does. So unless the weights prove
    their base, it must beat the loss attack, and not just chance."""
    inside, outside = int(planted.is_planted.sum()), int((~planted.is_planted).sum())
    found, loss_auc = auc(planted.scores, planted.is_planted), float(ndtr(planted.rise / 2**0.5))
    to_beat = 0.5 if planted.base_is_proven else max(0.5, loss_auc)
    deviation = ((inside + outside + 1) / (12 * inside * outside)) ** 0.5  # of an AUC near chance
    p_value = float(ndtr((to_beat - found) / deviation))
    return PositiveControl(
        passed=p_value <= LEVEL and planted.rise <= MAX_OVERDOSE * DOSE,
        planted=inside,
        others=outside,
        dose=planted.rise,
        loss_auc=loss_auc,
        auc=found,
        auc_to_beat=to_beat,
        p_value=p_value,
    )


def describe_control(control: PositiveControl) -> str:
    """For one that passed."""
    return (
        f"The audit found a light leak that it planted in a copy of the model ({control.planted} images, AUC "
        f"{control.auc:.2f}), so it could have seen one that lifts the loss attack to an AUC of "
        f"{control.loss_auc:.2f}."
    )


def control_doubts(cohort: Cohort, control: PositiveControl | None) -> list[Doubt]:
    if control and control.passed:
        return []
    if control:
        reason = (
            f"The attacks did not clearly find a light leak that was planted in a copy of the "
            f"model (AUC {control.auc:.2f} on {control.planted + control.others} images), "
            "so they could miss a real one."
        )
        advice = f"Check --base, and give at least {IMAGES_FOR_LOW} non-members."
    elif any(FAMILIES[name].plants_a_leak for name in cohort.families):
        reason = "No positive control could run: it needs the base, and layers that training changed."
        advice = GATE_ON_A_BASELINE
    else:
        reason = "No positive control ran: it needs the weights, and the attack on their change."
        advice = f"Audit the weights with the default attacks. {GATE_ON_A_BASELINE}"
    return [Doubt(reason, advice, only_rules_out_low=True)]
