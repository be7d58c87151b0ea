"""The rows of the tables that the views share."""

from leakgauge.reports.wording import LOSSES, percent, title, with_interval
from leakgauge.result import FIGURES, AuditResult, Measure, Membership, MembershipAttack

SLICES = {
    "img": "Image",
    "inst": "Instruction",
    "desp": "Description",
    "inst+desp": "Instruction and description",
}
SLICED = {
    "perplexity": "Perplexity",
    "min_k": "Min-20%",
    "mod_renyi": "ModRényi",
    "max_prob_gap": "Max_Prob_Gap",
    "aug_kl": "Aug_KL",
    "max_renyi": "MaxRényi",
}


def measure_rows(result: AuditResult) -> list[tuple[str, ...]]:
    """Title, value, interval, floor and ceiling."""
    measures: list[tuple[str, Measure | None]] = []
    if inversion := result.inversion:
        wcal = "WCAL (partial)" if inversion.wcal_is_partial else "WCAL"
        measures += [("Exposure", inversion.exposure), (wcal, inversion.wcal)]
        measures += [(LOSSES[name][0], measure) for name, measure in inversion.losses]
    if (membership := result.membership) and membership.blind:
        measures += [(title(path), m) for path, m in result.measures(among=["membership"]).items()]
        measures += [("Blind baseline's AUC", membership.blind.auc)]
    return [(name, *_cells(measure)) for name, measure in measures]


def _cells(measure: Measure | None) -> tuple[str, ...]:
    if measure is None:
        return "not tested", "", "", ""
    interval = f"{percent(measure.low)} to {percent(measure.high)}"
    return percent(measure.value), interval, percent(measure.floor), percent(measure.ceiling)


def rates_measured(membership: Membership) -> list[tuple[str, str]]:
    return [
        (name, title(f"membership.{name}")) for name in FIGURES[1:] if getattr(membership.blind, name, None)
    ]


def by_slice(
    membership: Membership,
) -> tuple[list[tuple[str, MembershipAttack]], dict[str, dict[str, MembershipAttack]]]:
    """The attacks that read no slice, and the best setting of the others on each slice."""
    sliced: dict[str, dict[str, MembershipAttack]] = {}
    for prefix, name in SLICED.items():
        for attack, figures in sorted(membership.attacks.items(), key=lambda item: item[1].auc.value):
            if attack.startswith(prefix):
                sliced.setdefault(name, {})[attack.partition("/")[2]] = figures
    whole = [item for item in membership.attacks.items() if "/" not in item[0] or item[0] == membership.best]
    return whole, sliced


def class_table(result: AuditResult) -> list[dict[str, object]]:
    return [
        {
            "output": entry.index,
            "class": entry.name or "",
            "detected": "yes" if entry.leak_detected else "no",
            **{
                name: percent(measure.value if measure else None)
                for name, measure in [("exposure", entry.exposure), ("WCAL", entry.wcal), *entry.losses]
                if name != "stealing_alone"
            },
        }
        for entry in (result.inversion.worst_first() if result.inversion else [])
    ]


def attack_table(result: AuditResult) -> list[dict[str, object]]:
    attacks = result.membership.attacks if result.membership else {}
    return [
        {
            "attack": name,
            "detected": "yes" if attack.leak_detected else "no",
            "AUC": with_interval(attack.auc),
            "TPR at 5% FPR": with_interval(attack.tpr_at_5_fpr),
        }
        for name, attack in attacks.items()
    ]
