"""What a membership audit found, and what it could have missed, in plain words."""

from leakgauge.sections.membership.cohort import IMAGES_FOR_LOW
from leakgauge.sections.membership.sample import Measured
from leakgauge.stats.rule import Doubt, Finding, Leak, decide

MIN_IMAGES = 20  # in each set, to tell how large a leak is or to rule one out
MAX_TPR_FOR_LOW = 0.15  # at 5% FPR
UNUSUAL_TOP = 0.05  # a top of the ranking that chance gives this seldom prevents `low`
MORE_IMAGES = (
    f"More images in both sets narrow the intervals. Ruling out a leak takes about {IMAGES_FOR_LOW} of each."
)


def membership_finding(
    measured: Measured, sizes: tuple[int, int], blind_spots: list[Doubt], bands: tuple[float, ...]
) -> Finding:
    """`sizes` counts the members and the non-members."""
    high_tpr, faint_auc, low_auc = bands
    count, top = len(measured.attacks), measured.top_of_ranking
    best = f"The best of {count} attacks" if count > 1 else "The attack"
    observed = [
        "A leak was detected." if measured.leak_detected else "No leak was detected.",
        f"{best} ({measured.best}) has an AUC of {measured.auc.value:.2f}, and finds "
        f"{measured.tpr_at_5_fpr.value:.0%} of members at 5% false positives.",
    ]
    leak: Leak | None = "medium" if measured.leak_detected else None
    if min(sizes) < MIN_IMAGES:
        reason = f"{sizes[0]} members and {sizes[1]} non-members are too few to say how much the model leaks."
        blind_spots = [Doubt(reason, "Give at least 100 of each."), *blind_spots]
    elif measured.tpr_lower_bound > high_tpr:
        leak = "high"

    wide_intervals = _wide_intervals(measured, low_auc)
    if top.p_by_chance <= UNUSUAL_TOP:
        said = f"Of the {top.images} images that {top.attack} ranks highest, {top.members} are members"
        if leak is None:
            wide_intervals.append(Doubt(f"{said}, which is more than chance allows.", MORE_IMAGES))
        elif leak == "medium":
            observed.append(f"{said}.")
    elif leak == "medium" and measured.auc.value < faint_auc:
        observed.append(f"The leak is faint: that AUC is under {faint_auc:.2f}.")

    if measured.confounded and leak:
        observed.append(f"{_difference(measured)}; an attack still beats it.")
    elif measured.confounded:
        advice = "Draw both sets at random from one source, and prepare their files in the same way."
        # The difference between the sets widens every interval, so it is the only cause worth naming.
        wide_intervals = [Doubt(f"{_difference(measured)}, and no attack beats it.", advice)]
    return decide(leak, observed, wide_intervals, blind_spots)


def _difference(measured: Measured) -> str:
    *firsts, last = measured.blind.differences
    differences = f"{', '.join(firsts)} and {last}" if firsts else last
    return (
        f"Members are {differences}, so a baseline that never sees the model reaches an AUC of "
        f"{measured.blind.auc.value:.2f}"
    )


def _wide_intervals(measured: Measured, low_auc: float) -> list[Doubt]:
    """A figure under chance is luck, and must not stand in for more images, so its interval is moved up."""
    attacks = measured.attacks.values()
    auc = max(attack.auc.high + max(0, 0.5 - attack.auc.value) for attack in attacks)
    tpr = max(attack.tpr_at_5_fpr.high + max(0, 0.05 - attack.tpr_at_5_fpr.value) for attack in attacks)
    if auc >= low_auc:
        reason = f"An interval reaches an AUC of {auc:.2f}, and low risk needs all under {low_auc:.2f}."
        base_auc = measured.attacks[measured.best].base_auc
        if base_auc is not None and base_auc >= low_auc:
            reason += f" The model before fine-tuning already reaches {base_auc:.2f} with the best attack."
        return [Doubt(reason, MORE_IMAGES)]
    if tpr >= MAX_TPR_FOR_LOW:
        reason = (
            f"An interval reaches {tpr:.0%} of members found at 5% false positives, and low risk needs all "
            f"under {MAX_TPR_FOR_LOW:.0%}."
        )
        return [Doubt(reason, MORE_IMAGES)]
    return []


def unmeasured_finding(has_members: bool, doubts: list[Doubt]) -> Finding:
    if has_members:
        reasons = ["Too few images were left to score.", *(doubt.reason for doubt in doubts)]
        return Finding("inconclusive", reasons, [doubt.advice for doubt in doubts])
    advice = "Pass --members to measure how well the attacks work on this model."
    return Finding("inconclusive", ["No members were given, so only single images were tested."], [advice])
