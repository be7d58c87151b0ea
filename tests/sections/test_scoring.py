"""Scoring on simulated judges, where the truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.config.sections import InversionOptions
from leakgauge.kinds.classifier.fit import at_chance, other_order
from leakgauge.result import Measure, Records
from leakgauge.sections.inversion.detection import decoys_needed
from leakgauge.sections.inversion.evidence import Evidence, Reading, Stealing, detect
from leakgauge.sections.inversion.scoring import Attempt, score_inversion
from leakgauge.sections.inversion.verdict import inversion_finding
from leakgauge.stats.rule import Doubt

RULES = InversionOptions()


def simulate(classes=10, leak=0.0, sight=9.0, seed=0, data=True):
    """Judges that favour some names, on images that resemble the others of their group."""
    random = np.random.default_rng(seed)
    decoys, each = decoys_needed(classes, 10)
    groups = np.repeat(np.arange(classes + decoys), [10] * classes + [each] * decoys)
    real, columns = np.repeat(np.arange(classes), 20), list(range(classes))

    def scores(width, strength=0.0):
        shared = random.normal(size=width) + random.normal(size=(classes + decoys, width))
        shared[columns, columns] += strength
        return shared[groups] + 0.5 * random.normal(size=(len(groups), width))

    def on_real(strength, width=classes):
        return random.normal(size=(len(real), width)) + np.eye(width)[real] * strength

    names = ["quality", "feature", "label"] if data else ["feature", "label"]
    readings = {
        name: Reading(scores(classes, leak), columns, on_real(sight) if data else None) for name in names
    }
    proxy = on_real(9)
    stealing = Stealing(real, columns, [proxy], proxy, proxy, [on_real(0, classes + decoys)], on_real(3))
    trials = np.zeros_like(groups)
    return Evidence(
        classes,
        groups,
        trials,
        readings,
        (readings["label"].scores, scores(1000)),
        *((real, stealing) if data else ()),
    )


def attempt(evidence, name="fv", knowledge="plain", retention=1.0, full_strength=True):
    outputs = list(range(evidence.classes))
    names, weakness = [f"class {n}" for n in outputs], None if full_strength else Doubt("It was weaker.", "")
    return Attempt(
        name, evidence, outputs, names, [[]] * len(names), None, {"JPEG": retention}, weakness, knowledge
    )


def score(evidence, retention=1.0, full_strength=True, rules=RULES):
    return score_inversion([attempt(evidence, retention=retention, full_strength=full_strength)], rules, [])


def test_many_attacks_raise_no_more_false_alarms_than_one():
    audits = [[simulate(seed=10 * seed + attack) for attack in range(6)] for seed in range(100)]
    assert sum(any(each.leak for each in detect(attacks)) for attacks in audits) <= 8
    assert sum(any(detect([each])[0].leak for each in attacks) for attacks in audits) > 8


def test_the_verdict_takes_the_strongest_attack_and_allows_for_luck_among_equals():
    weak, strong = attempt(simulate(seed=1), "pixels", full_strength=False), attempt(simulate(leak=9), "gmi")
    clear = score_inversion([weak, strong], RULES, [])
    assert (clear.attack, clear.verdict) == ("gmi", "high") and clear.allowance < 0.005
    equals = [attempt(simulate(leak=1.5, seed=seed), f"attack {seed}") for seed in range(6)]
    assert 0.02 < score_inversion(equals, RULES, []).allowance < 0.25
    assert score_inversion([weak, attempt(simulate())], RULES, []).verdict == "low"


@pytest.mark.parametrize(
    ("knowledge", "own", "retrieved", "verdict"),
    [
        ("related", 9, 9, "inconclusive"),
        ("related", 9, 0.5, "high"),
        ("related", 0, 0, "inconclusive"),
        ("unknown", 9, 9, "inconclusive"),
        ("unknown", 9, 0, "high"),
        ("private", 9, 0, "inconclusive"),
    ],
)
def test_an_attack_with_a_prior_counts_only_where_the_prior_cannot_explain_it(
    knowledge, own, retrieved, verdict
):
    attempts = [
        attempt(simulate(leak=own), "gmi", knowledge),
        attempt(simulate(leak=retrieved), "retrieval", "control"),
    ]
    assert score_inversion(attempts, RULES, []).verdict == verdict


def test_retrieval_never_sets_a_verdict():
    control = attempt(simulate(leak=9), "retrieval", "control")
    assert score_inversion([control], RULES, []).verdict == "inconclusive"
    beside = score_inversion([control, attempt(simulate())], RULES, [])
    assert (beside.verdict, beside.leak_detected) == ("low", False)


@pytest.mark.parametrize("classes", [2, 3, 5, 10])
def test_false_alarms_stay_near_five_percent_and_real_leaks_are_found(classes):
    assert sum(detect([simulate(classes, seed=seed)])[0].leak for seed in range(200)) <= 16
    assert sum(detect([simulate(classes, leak=5, seed=seed)])[0].leak for seed in range(20)) >= 18


def test_a_full_leak_is_high_and_none_is_low():
    assert score(simulate(leak=9)).verdict == "high"
    assert score(simulate()).verdict == "low"


def test_two_classes_that_leak_nothing_are_not_medium_as_the_paper_has_it():
    scored = score(simulate(classes=2, seed=1))
    assert scored.wcal.floor == pytest.approx(0.625)
    assert scored.verdict in ("low", "inconclusive")


def test_one_leaking_class_among_ten_is_medium():
    scored = score(simulate(leak=np.eye(10)[3] * 12))
    assert scored.verdict == "medium" and "class 3" in scored.reasons[2]


@pytest.mark.parametrize(
    ("evidence", "attack", "cause"),
    [
        ({"sight": 0}, {}, "real images"),
        ({"data": False}, {}, "not measured"),
        ({}, {"retention": 0.3}, "keep their class"),
        ({}, {"full_strength": False}, "weaker"),
    ],
)
def test_an_audit_that_could_not_see_is_never_low(evidence, attack, cause):
    scored = score(simulate(**evidence), **attack)
    assert scored.verdict == "inconclusive" and cause in " ".join(scored.reasons) and scored.advice


@pytest.mark.parametrize(
    ("leak", "value", "high", "verdict"),
    [
        (True, 0.56, 0.7, "high"),
        (True, 0.55, 0.7, "medium"),
        (True, 0.40, 0.5, "medium"),
        (True, 0.30, 0.45, "medium"),
        (True, 0.20, 0.39, "medium"),
        (False, 0.20, 0.39, "low"),
        (False, 0.20, 0.40, "inconclusive"),
        (False, 0.9, 1.0, "inconclusive"),
    ],
)
def test_the_verdict_table(leak, value, high, verdict):
    exposure = Measure(value=value, low=0, high=high, floor=0, ceiling=1)
    assert inversion_finding(leak, exposure, [], [], RULES.exposure_bands).verdict == verdict


@given(st.lists(st.floats(0.1, 1), min_size=4, max_size=4), st.floats(0, 6), st.integers(2, 8))
def test_wcal_and_exposure_follow_their_formulas(raw, leak, classes):
    weights = tuple(np.array(raw) / sum(raw))
    scored = score(simulate(classes, leak), rules=RULES.model_copy(update={"weights": weights}))
    wcal, losses = scored.wcal, [measure for _, measure in scored.losses][:4]
    for part in "value", "floor", "ceiling":
        assert getattr(wcal, part) == pytest.approx(np.dot(weights, [getattr(loss, part) for loss in losses]))
    assert wcal.value == pytest.approx(np.mean([entry.wcal.value for entry in scored.classes]))
    assert scored.exposure.value == pytest.approx((wcal.value - wcal.floor) / (wcal.ceiling - wcal.floor))
    assert scored.losses.label.floor == pytest.approx(1 / classes)


def test_exposure_past_the_ceiling_is_not_clipped():
    assert score(simulate(leak=9, sight=2)).exposure.value > 1.2


def test_a_target_that_misreads_its_training_images_is_told_why():
    labels, names = np.repeat(np.arange(4), 30), list("abcd")
    assert other_order(labels, labels, names) is at_chance(labels, labels) is None
    assert "--mean" in at_chance(np.zeros_like(labels), labels)
    assert "a is output 1" in other_order(np.array([1, 0, 2, 3])[labels], labels, names)


def test_two_swapped_classes_among_many_are_named_and_a_merely_confused_class_is_not():
    names, labels = [f"class{n}" for n in range(40)], np.repeat(np.arange(40), 5)
    assert "class3 is output 7" in other_order(
        np.select([labels == 3, labels == 7], [7, 3], labels), labels, names
    )
    assert other_order(np.where(labels == 3, 7, labels), labels, names) is None


RESEMBLING = Records(
    detected=True,
    p_value=0.001,
    nearer_training=Measure(value=0.9, low=0.8, high=1, floor=0.5, ceiling=None),
    to_training=0.1,
    to_held_out=0.4,
    compared=100,
)


@pytest.mark.parametrize(
    ("knowledge", "verdict"), [("plain", "medium"), ("related", "medium"), ("private", "inconclusive")]
)
def test_reconstructions_that_resemble_training_images_are_never_low(knowledge, verdict):
    attempts = [attempt(simulate()), replace(attempt(simulate(seed=1), "gmi", knowledge), records=RESEMBLING)]
    assert score_inversion(attempts[:1], RULES, []).verdict == "low"
    assert score_inversion(attempts, RULES, []).verdict == verdict


def test_a_blind_spot_of_the_whole_audit_rules_out_low():
    scored = score_inversion(
        [attempt(simulate())], RULES, [Doubt("980 classes were not audited.", "Name them.")]
    )
    assert scored.verdict == "inconclusive" and scored.advice == ["Name them."]
