"""Turns each image's scores into the membership section of a result."""

import numpy as np

from leakgauge.attacks.membership.corruptions import SWEEP_POINTS
from leakgauge.result import FIGURES, Control, Histogram, Matched, Measure, MembershipAttack, SweepPoint
from leakgauge.sections.membership import learning
from leakgauge.sections.membership.sample import Measured, Sample
from leakgauge.sections.membership.testing import run_tests
from leakgauge.sections.membership.top_ranks import examine_tops
from leakgauge.stats import roc
from leakgauge.stats.arrays import Floats
from leakgauge.stats.false_alarms import MembershipShares
from leakgauge.stats.intervals import Z
from leakgauge.stats.roc import Bools, Draws

MIN_PAIRS = 30
MIN_FOR_1_FPR = 100  # non-members, for the headline alone; the tests need more
PLOTTED = 4
BINS = 24


def combinations(sample: Sample) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """The attacks that are fitted to the labels, and their controls on the model before fine-tuning.

    An attacker may not know the captions, so one combination does without the attacks that need them.
    """
    without_captions = [name for name in sample.scores if name not in sample.need_captions]
    parts_by_name = {"combined": without_captions}
    if len(without_captions) < len(sample.scores):
        parts_by_name["combined_with_captions"] = list(sample.scores)
    is_member, people = sample.is_member, sample.people
    scores = {name: learning.fit_details(each, is_member, people) for name, each in sample.details.items()}
    before = {}
    for name, parts in parts_by_name.items():
        if len(parts) < 2:
            continue
        earlier = [sample.before[part] for part in parts if part in sample.before]
        scores[name] = learning.combine([sample.scores[part] for part in parts] + earlier, is_member, people)
        if earlier:
            before[name] = learning.combine(earlier, is_member, people)
    return scores, before


def measure_attacks(sample: Sample, shares: MembershipShares) -> tuple[Measured, dict[str, Floats]]:
    """Also gives each image's scores, with those of the combined attacks and the blind baseline."""
    is_member, draws = sample.is_member, Draws(sample.is_member, sample.people)
    blind = learning.blind_baseline(sample.properties, sample.content, is_member, sample.people)
    combined, combined_before = combinations(sample)
    scores, before = sample.scores | combined, sample.before | combined_before
    names, blind_draws = list(scores), draws.bootstrap(blind.scores)
    own = np.stack([draws.bootstrap(values) for values in scores.values()])
    earlier = {row: draws.bootstrap(before[name]) for row, name in enumerate(names) if name in before}
    widen = np.array([learning.WIDER if name in combined else 1 for name in names])
    tested = run_tests(draws, list(scores.values()), own, blind_draws, earlier, widen)

    def measures(row: int, picked: bool = False) -> dict[str, Measure]:
        """An attack that was `picked` as the best gets a floor and an interval that allow for that."""
        luck = tested.by_luck if picked else draws.chance
        floors = [luck, blind_draws[:, 0], earlier.get(row, blind_draws)[:, 0]]
        # Cross-validation widens the spread near chance, and not where an attack is sure.
        wider = widen[row] if own[row, 0, 0] < 0.75 else 1
        return _measures(draws, own[row], np.max(floors, axis=0), tested.z if picked else None, wider)

    # Cross-validated scores depend on the labels, so shuffling the labels is no null for their top.
    plain = {name: values for name, values in scores.items() if name not in combined}
    controls = {name: [blind.scores, *([before[name]] if name in before else [])] for name in plain}
    tops = examine_tops(plain, controls, is_member, draws.shuffled, confounded=blind.confounded)
    top_p_values = np.array([tops[name].p_value if name in tops else 1 for name in names])
    top_leaks = top_p_values <= shares.top_of_ranking
    leaking = (tested.p_values <= shares.whole_ranking) | top_leaks
    p_values = np.where(top_leaks, np.minimum(top_p_values, tested.p_values), tested.p_values)
    ranked = sorted(range(len(names)), key=lambda row: (not leaking[row], -own[row, 0, 0], -own[row, -1, 0]))
    best = ranked[0]
    # Variants of one method would draw nearly the same curve, so only the strongest of them is plotted.
    methods, strongest = dict.fromkeys(combined, "combined") | sample.methods, dict[str, int]()
    for row in ranked:
        strongest.setdefault(methods.get(names[row], names[row]), row)
    plotted = list(strongest.values())[:PLOTTED]
    attacks = {
        names[row]: MembershipAttack(
            **measures(row),
            p_value=float(p_values[row]),
            leak_detected=bool(leaking[row]),
            base_auc=float(earlier[row][0, 0]) if row in earlier else None,
            roc=roc.curve(scores[names[row]], is_member) if row in plotted else [],
            histogram=_histogram(scores[names[row]], is_member) if row in plotted else None,
        )
        for row in ranked
    }
    headline = measures(best, picked=True)
    if "tpr_at_1_fpr" not in headline and draws.sizes[1] >= MIN_FOR_1_FPR:
        finer = Draws(is_member, sample.people, rates=list(roc.RATES[:2]))
        figures, z = finer.bootstrap(scores[names[best]]), np.full(3, tested.z[-1])
        floors = np.maximum(finer.chance, finer.bootstrap(blind.scores)[:, 0])
        headline = _measures(finer, figures, floors, z) | headline
    lower_bounds = [measures(row, picked=True)["tpr_at_5_fpr"].low for row in ranked if leaking[row]]
    measured = Measured(
        leak_detected=bool(leaking.any()),
        confounded=blind.confounded,
        blind=Control(
            **_measures(draws, blind_draws, draws.chance, widen=learning.WIDER),
            differences=blind.differences,
            roc=roc.curve(blind.scores, is_member),
        ),
        best=names[best],
        auc=headline["auc"],
        tpr_at_5_fpr=headline["tpr_at_5_fpr"],
        tpr_at_1_fpr=headline.get("tpr_at_1_fpr"),
        attacks=attacks,
        top_of_ranking=min(
            tops.values(),
            key=lambda top: (top.p_value > shares.top_of_ranking, top.p_by_chance, -top.members),
        ),
        matched=_matched(sample, blind, scores) if blind.confounded else None,
        sweeps=_sweeps(sample, draws),
        tpr_lower_bound=max(lower_bounds, default=0),
    )
    return measured, scores | {"blind": blind.scores}


def _measures(
    draws: Draws, figures: Floats, floors: Floats, z: Floats | None = None, widen: float = 1
) -> dict[str, Measure]:
    found = {}
    for figure, name in enumerate(FIGURES[: len(figures)]):
        low, high = draws.interval(figures, figure, Z if z is None else float(z[figure]), widen)
        found[name] = Measure(value=figures[figure, 0], low=low, high=high, floor=floors[figure], ceiling=1)
    return found


def _histogram(scores: Floats, is_member: Bools) -> Histogram:
    """The outermost bins take the few scores beyond them."""
    low, high = np.quantile(scores, [0.02, 0.98])
    edges = np.linspace(low, max(high, low + 1e-9), BINS + 1)
    counts = [
        np.histogram(scores[side].clip(low, high), edges)[0].tolist() for side in (is_member, ~is_member)
    ]
    return Histogram(low=edges[0], high=edges[-1], members=counts[0], non_members=counts[1])


def _matched(sample: Sample, blind: learning.Blind, scores: dict[str, Floats]) -> Matched | None:
    rows = learning.matched(sample.properties, blind.scores, sample.is_member)
    if len(rows) < 2 * MIN_PAIRS:
        return None
    is_member = sample.is_member[rows]
    draws = Draws(is_member, None if sample.people is None else sample.people[rows])
    return Matched(
        pairs=len(rows) // 2,
        differences=learning.differences({name: v[rows] for name, v in sample.properties.items()}, is_member),
        auc={
            name: _measures(draws, draws.bootstrap(v[rows]), draws.chance)["auc"]
            for name, v in scores.items()
        },
    )


def _sweeps(sample: Sample, draws: Draws) -> dict[str, list[SweepPoint]]:
    sweeps: dict[str, list[SweepPoint]] = {}
    for name, values in sample.sweeps.items():
        series, level = SWEEP_POINTS[name]
        found = _measures(draws, draws.bootstrap(values), draws.chance)
        point = SweepPoint(level=level, auc=found["auc"], tpr_at_5_fpr=found["tpr_at_5_fpr"])
        sweeps.setdefault(series, []).append(point)
    return {series: sorted(points, key=lambda point: point.level) for series, points in sweeps.items()}
