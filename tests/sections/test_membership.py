import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from leakgauge.sections.membership import queries
from leakgauge.sections.membership.scoring import Sample, measure_attacks
from leakgauge.sections.membership.testing import run_tests
from leakgauge.sections.membership.top_ranks import examine_tops
from leakgauge.sections.membership.verdict import membership_finding
from leakgauge.stats import roc
from leakgauge.stats.false_alarms import BESIDE_INVERSION, MEMBERSHIP_ALONE
from leakgauge.stats.rule import Doubt

SIDE = st.lists(st.integers(0, 8), min_size=1, max_size=40)


@given(SIDE, SIDE, st.sampled_from([0.01, 0.05, 0.25]))
def test_figures_agree_with_scikit_learn_also_on_ties(members, others, rate):
    scores = np.array(members + others, float)
    is_member = np.arange(len(scores)) < len(members)
    area, found = roc.figures(scores, is_member[:, None] * 1.0, ~is_member[:, None] * 1.0, [rate])[:, 0]
    false, true, _ = roc_curve(is_member, scores, drop_intermediate=False)
    assert (area, found) == pytest.approx((roc_auc_score(is_member, scores), true[false <= rate].max()))
    assert roc.curve(scores, is_member)[-1] == (1, 1)


@given(SIDE, st.sampled_from([0.01, 0.05, 0.2]))
def test_a_threshold_flags_exactly_the_scores_whose_p_value_is_within_the_rate(known, rate):
    known, scores = np.array(known, float), np.arange(-1, 10, 0.5)
    limit, within = queries.threshold(known, rate), queries.p_values(scores, known) <= rate + 1e-12
    assert (within == (False if limit is None else scores > limit)).all()


def test_intervals_cover_the_true_figures():
    generator, is_member = np.random.default_rng(0), np.arange(200) < 100
    draws, covered = roc.Draws(is_member, count=399), np.zeros(2)
    for _ in range(200):
        figures = draws.bootstrap(generator.normal(size=200) + is_member)
        for figure, truth in enumerate([0.7602, 0.2595]):
            low, high = draws.interval(figures, figure)
            covered[figure] += low <= truth <= high
    assert (covered >= 184).all()


def test_forty_useless_attacks_raise_few_false_alarms_even_against_a_hopeless_baseline():
    generator, is_member = np.random.default_rng(0), np.arange(100) < 50
    draws, alarms = roc.Draws(is_member, count=199), 0
    hopeless = draws.bootstrap(-1.0 * is_member)
    for _ in range(100):
        scores = list(generator.normal(size=(40, 100)))
        own = np.stack([draws.bootstrap(each) for each in scores])
        alarms += run_tests(draws, scores, own, hopeless, {}, np.ones(40)).p_values.min() <= 0.05
    assert 1 <= alarms <= 10


def audit(
    leak=0.0, larger=0.0, earlier=None, count=150, doubts=(), exposed=0, seed=1, shares=MEMBERSHIP_ALONE
):
    """The attack sees the leak, and the size of the image."""
    generator, is_member = np.random.default_rng(seed), np.arange(2 * count) < count
    size, noise, *others = generator.normal(size=(5, 2 * count))
    size += larger * is_member
    scores = {"attack": (size + noise) / 2**0.5 + leak * is_member, "idle": others[0]}
    scores["attack"][:exposed] += 10
    before = {} if earlier is None else {"attack": scores["attack"] - (leak - earlier) * is_member}
    content = generator.normal(size=(2 * count, 16)) / 4
    sample = Sample(is_member, scores, before, {"pixels": size, "brightness": others[1]}, content)
    section, _ = measure_attacks(sample, shares)
    return section, membership_finding(section, (count, count), list(doubts), (0.25, 0.55, 0.65))


@pytest.mark.parametrize(
    ("leak", "count", "verdict"),
    [
        (3, 150, "high"),
        (0.6, 300, "medium"),
        (0, 300, "low"),
        (0, 30, "inconclusive"),
        (9, 10, "medium"),
    ],
)
def test_the_verdict_follows_the_leak_and_the_sample(leak, count, verdict):
    section, finding = audit(leak, count=count)
    assert finding.verdict == verdict and not section.confounded
    picked, own = section.auc, section.attacks[section.best].auc
    assert picked.floor > 0.5 and picked.low <= own.low


def test_a_test_that_could_not_see_is_never_low():
    assert audit(count=300, doubts=[Doubt("No captions.", "Pass them.")])[1].verdict == "inconclusive"


def test_sets_that_differ_are_named_and_matched_and_show_no_leak():
    section, finding = audit(larger=1.5)
    assert section.attacks["attack"].auc.low > 0.65 and not section.leak_detected
    assert finding.verdict == "inconclusive" and "Members are larger, so" in " ".join(finding.reasons)
    assert section.matched.auc["attack"].low < 0.5 and not section.matched.differences
    assert audit(leak=4, larger=1)[1].verdict == "high"


def test_what_the_earlier_model_showed_already_is_no_leak():
    assert audit(leak=2, earlier=0)[0].leak_detected
    section, finding = audit(leak=2, earlier=2)
    assert not section.leak_detected and finding.verdict == "inconclusive"


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_few_fully_exposed_members_are_a_leak(seed):
    section, finding = audit(count=300, exposed=24, seed=seed, shares=BESIDE_INVERSION)
    assert finding.verdict == "medium" and section.attacks["attack"].auc.value < 0.6
    assert section.top_of_ranking.members >= 24 and "ranks highest" in " ".join(finding.reasons)


def test_too_few_exposed_members_to_be_sure_of_still_rule_out_low():
    assert audit(count=1000, shares=BESIDE_INVERSION)[1].verdict == "low"
    section, finding = audit(count=1000, exposed=8, shares=BESIDE_INVERSION)
    assert finding.verdict != "low" and section.top_of_ranking.p_by_chance <= 0.05


def test_a_top_that_the_earlier_model_has_too_is_no_leak_and_not_low():
    section, finding = audit(count=300, exposed=24, earlier=0)
    assert not section.leak_detected and finding.verdict == "inconclusive"


def test_an_interval_that_allows_many_members_at_few_false_positives_is_not_low():
    section = audit(count=300)[0]
    section.attacks["idle"].tpr_at_5_fpr.high = 0.16
    finding = membership_finding(section, (300, 300), [], (0.25, 0.55, 0.65))
    assert finding.verdict == "inconclusive" and "under 15%" in " ".join(finding.reasons)


@pytest.mark.parametrize("levels", [3, 10**6], ids=["tied scores", "distinct scores"])
def test_the_top_of_useless_rankings_raises_false_alarms_at_its_level(levels):
    generator, is_member = np.random.default_rng(0), np.arange(200) < 100
    shuffled, alarms = roc.Draws(is_member, count=199).shuffled, 0
    for _ in range(200):
        scores = {str(n): generator.integers(levels, size=200).astype(float) for n in range(5)}
        tops = examine_tops(scores, dict.fromkeys(scores, ()), is_member, shuffled, confounded=False)
        alarms += min(top.p_value for top in tops.values()) <= 0.05
    assert alarms <= 16


def test_renaming_an_attack_changes_no_figure():
    generator, is_member = np.random.default_rng(0), np.arange(100) < 50
    first, second, size = generator.normal(size=(3, 100)) + np.outer([1, 0.5, 0], is_member)
    content = generator.normal(size=(100, 16))

    def figures(*names):
        sample = Sample(
            is_member, dict(zip(names, [first, second], strict=True)), {}, {"pixels": size}, content
        )
        attacks = measure_attacks(sample, MEMBERSHIP_ALONE)[0].attacks.values()
        return [(attack.auc, attack.p_value, attack.roc) for attack in attacks]

    assert figures("one", "two") == figures("combined_views", "caption_length") == figures("max_a", "max_b")
