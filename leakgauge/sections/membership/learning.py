"""Cross-validated scores: the attacks combined, and the blind baseline that never sees the target."""

import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, cross_val_predict

from leakgauge.attacks.membership.calibration import normal_scores
from leakgauge.data.properties import WORDS
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.roc import Bools, Draws, auc

FOLDS = 5
DETAILS_PENALTY = 100
# Each image helps to score the others, which doubles the variance of a cross-validated figure.
WIDER = 2**0.5
CONFOUNDED = 0.01
MIN_DIFFERENCE = 0.55  # an AUC under this is no difference that matters, however many images show it
CALIPER = 0.2  # of the deviation of the score that pairs are matched on


def _out_of_fold(model: Any, inputs: Floats, is_member: Bools, people: Ints | None) -> Floats:
    """One person's images share a fold. Otherwise a model could learn which set a face is in."""
    if people is not None and min(len(set(people[side])) for side in (is_member, ~is_member)) >= FOLDS:
        folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0).split(inputs, is_member, people)
    else:
        folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(inputs, is_member)
    return np.asarray(cross_val_predict(model, inputs, is_member, cv=folds, method="predict_proba")[:, 1])


def _linear(penalty: float) -> Any:
    return LogisticRegression(alpha=penalty, class_weight="balanced", max_iter=1000)


def combine(scores: list[Floats], is_member: Bools, people: Ints | None = None) -> Floats:
    return _out_of_fold(_linear(10), normal_scores(np.column_stack(scores)), is_member, people)


def fit_details(details: Floats, is_member: Bools, people: Ints | None) -> Floats:
    """One score from an attack's (images, readings)."""
    return _out_of_fold(_linear(DETAILS_PENALTY), details.clip(-5, 5), is_member, people)


def _chance_deviation(is_member: Bools) -> float:
    return float(np.sqrt((1 / is_member.sum() + 1 / (~is_member).sum()) / 12))


@dataclass(frozen=True)
class Blind:
    scores: Floats
    confounded: bool
    differences: list[str]


def blind_baseline(
    properties: dict[str, Floats], content: Floats, is_member: Bools, people: Ints | None = None
) -> Blind:
    """The better of a forest on the images' properties, and a linear model on those and their content."""
    measured = normal_scores(np.column_stack(list(properties.values())))
    forest = RandomForestClassifier(60, min_samples_leaf=0.02, class_weight="balanced", random_state=0)
    tried = [
        _out_of_fold(forest, measured, is_member, people),
        _out_of_fold(_linear(1), np.hstack([measured / 4, content]), is_member, people),
    ]
    scores = max(tried, key=lambda each: auc(each, is_member))
    area = auc(scores, is_member)
    deviation = _chance_deviation(is_member)
    if people is not None:
        deviation = max(deviation, float(Draws(is_member, people).by_chance(scores)[0].std()))
    by_luck = len(tried) * ndtr((0.5 - area) / (WIDER * deviation))
    confounded = bool(by_luck <= CONFOUNDED and area >= MIN_DIFFERENCE)
    named = differences(properties, is_member) or ["different in what they show"]
    return Blind(scores, confounded, named if confounded else [])


def _differing(properties: dict[str, Floats], is_member: Bools) -> dict[str, float]:
    """Each property that tells the sets apart, with its AUC less a half. The clearest comes first."""
    leads = {name: auc(values, is_member) - 0.5 for name, values in properties.items()}
    limit = max(MIN_DIFFERENCE - 0.5, -ndtri(0.025 / len(leads)) * _chance_deviation(is_member))
    clearest_first = sorted(leads, key=lambda name: -abs(leads[name]))
    return {name: leads[name] for name in clearest_first if abs(leads[name]) > limit}


def differences(properties: dict[str, Floats], is_member: Bools) -> list[str]:
    found: dict[frozenset[str], str] = {}
    for name, lead in _differing(properties, is_member).items():
        more, less = WORDS[name]
        found.setdefault(frozenset([more, less]), less if lead < 0 else more)
    return list(found.values())[:3]


def matched(properties: dict[str, Floats], blind: Floats, is_member: Bools) -> Ints:
    """The rows of pairs, each a member and a non-member, that are alike in the properties that differ.

    They are matched on a propensity score, or on the blind baseline's where only the content differs.
    """
    scores = blind
    if differing := [properties[name] for name in _differing(properties, is_member)]:
        inputs = normal_scores(np.column_stack(differing))
        scores = _linear(1).fit(inputs, is_member).decision_function(inputs)
    free = sorted(np.flatnonzero(~is_member), key=scores.__getitem__)
    rows, reach = [], CALIPER * scores.std()
    for member in np.flatnonzero(is_member):  # in the order of their hashes, which is random
        place = bisect.bisect(free, scores[member], key=scores.__getitem__)
        gaps = [(abs(scores[free[n]] - scores[member]), n) for n in (place - 1, place) if 0 <= n < len(free)]
        if gaps and min(gaps)[0] <= reach:
            rows += [member, free.pop(min(gaps)[1])]
    return np.array(rows, dtype=int)
