"""What a membership test left out, and why."""

from leakgauge.access import allows
from leakgauge.attacks.membership import FAMILIES
from leakgauge.result import FIGURES, Membership
from leakgauge.sections.membership.cohort import Cohort
from leakgauge.stats.roc import MIN_FALSE_POSITIVES, RATES


def not_tested(cohort: Cohort, section: Membership) -> dict[str, str]:
    if not section.blind:
        return {"membership.auc": section.reasons[0]}
    left = {}
    for name, rate in zip(FIGURES[1:], RATES, strict=True):
        if getattr(section.blind, name) is None:
            needed = round(MIN_FALSE_POSITIVES / rate)
            what = "Testing at this rate" if getattr(section, name, None) else "It"
            left[f"membership.{name}"] = (
                f"{what} needs {needed:,} non-members, and there were {section.non_members:,}."
            )
    suitable = [
        name
        for name, family in FAMILIES.items()
        if cohort.suited in family.suits and allows(cohort.access, family.access)
    ]
    others = [name for name in suitable if name not in cohort.families]
    if unasked := [name for name in others if not FAMILIES[name].needs_captions]:
        left["membership.attacks"] = f"{', '.join(unasked)}. --membership all runs them."
    if len(unasked) < len(others):
        left["membership.captions"] = "It needs --captions."
    if "projector-update" in cohort.families and "projector_update" not in section.attacks:
        left["membership.projector"] = (
            "It needs the earlier model, and a projector that narrows and was trained whole."
        )
    if "weight-change" in cohort.families and "weight_change" not in section.attacks:
        left["membership.weight_change"] = (
            "It needs the base, and linear or convolutional layers that changed."
        )
    if (found := section.exposure) and found.scored < found.training_images:
        left["membership.exposure"] = (
            f"{found.training_images - found.scored:,} training images have no p-value. They are past "
            "the limit of --scored-images or --membership-images, were left out, or are of a class "
            "without non-members."
        )
    if section.confounded:
        left["membership.epsilon_lower_bound"] = "Ordinary images give none where the two sets differ."
    return left
