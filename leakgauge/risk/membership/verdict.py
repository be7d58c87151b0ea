"""From membership figures to a verdict, with its reasons in plain words."""

from typing import Any

from leakgauge.result import FIGURES
from leakgauge.risk.membership import IMAGES_FOR_LOW
from leakgauge.risk.membership.roc import supported_rates
from leakgauge.risk.verdict import Doubt, Finding

MIN_IMAGES = 20  # in each set, for any verdict but inconclusive


def decide(
    section: dict[str, Any],
    sure: dict[str, float],
    sizes: tuple[int, int],
    doubts: list[Doubt],
    bands: tuple[float, ...],
) -> Finding:
    """`sure` holds, for each attack that shows a leak, the lower end of its TPR at 5% FPR."""
    high_tpr, medium_auc, low_auc = bands
    attacks, blind, best = section["attacks"], section["blind"], section["best"]
    found = (
        f"The best of {len(attacks)} attack{'s' * (len(attacks) > 1)} ({best}) has an AUC of "
        f"{section['auc'].value:.2f}, and finds {section['tpr_at_5_fpr'].value:.0%} of members "
        "at 5% false positives."
    )
    reasons = ["A leak was detected." if sure else "No leak was detected.", found]
    if section["confounded"]:
        *firsts, last = blind.differences
        said = f"Members are {', '.join(firsts)}{' and ' * bool(firsts)}{last}"
        said += f", so a baseline that never sees the model reaches an AUC of {blind.auc.value:.2f}"
        advice = "Draw both sets at random from one source, and prepare their files in the same way."
        doubts = [
            Doubt(said + ("; an attack still beats it." if sure else ", and no attack beats it."), advice),
            *doubts,
        ]
    if min(sizes) < MIN_IMAGES:
        reason = f"{sizes[0]} members and {sizes[1]} non-members are too few for a verdict."
        doubts = [*doubts, Doubt(reason, "Give at least 100 of each.")]
    caveats, advice_given = [doubt.reason for doubt in doubts], [doubt.advice for doubt in doubts]
    rates = supported_rates(sizes[1])
    if sure and min(sizes) >= MIN_IMAGES:
        if max(sure.values()) > high_tpr:
            return Finding("high", reasons + caveats[: section["confounded"]])
        for attack in (attacks[name] for name in sure):
            if attack.auc.value >= medium_auc or getattr(attack, FIGURES[len(rates)]).value >= 3 * rates[-1]:
                return Finding("medium", reasons + caveats, advice_given)
    # An AUC under chance is luck, and must not stand in for more images.
    widest = max(attack.auc.high + max(0, 0.5 - attack.auc.value) for attack in attacks.values())
    if widest < low_auc and not doubts:
        return Finding("low", [*reasons, f"Every attack's interval lies under an AUC of {low_auc:.2f}."])
    if widest >= low_auc and not section["confounded"]:
        caveats.append(
            f"An interval reaches an AUC of {widest:.2f}, and low risk needs all under {low_auc:.2f}."
        )
        advice_given.append(
            f"More images in both sets narrow the intervals. Low risk takes about {IMAGES_FOR_LOW} of each."
        )
        if (base := attacks[best].base_auc) is not None and base >= low_auc:
            caveats.append(f"The model before fine-tuning already reaches {base:.2f} with the best attack.")
    return Finding("inconclusive", reasons + caveats, list(dict.fromkeys(advice_given)))
