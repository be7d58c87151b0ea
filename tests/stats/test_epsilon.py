import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.sections.membership.guarantee import bound_from_images
from leakgauge.stats.epsilon import Guesses, Strategy


@pytest.mark.parametrize(
    ("guesses", "bound"), [((1000, 100, 75), 0.699), ((100, 100, 100), 3.49), ((1000, 1000, 1000), 5.78)]
)
def test_the_bound_has_its_known_values(guesses, bound):
    assert Guesses(*guesses).lower_bound() == pytest.approx(bound, abs=0.006)


@given(st.integers(1, 300), st.floats(0, 1))
def test_one_more_right_guess_never_lowers_the_bound_and_half_of_them_prove_nothing(made, share):
    right = int(share * (made - 1))
    assert Guesses(300, made, right + 1).lower_bound() >= Guesses(300, made, right).lower_bound() - 1e-3
    assert Guesses(300, made, made // 2).lower_bound() == 0


def test_tied_scores_do_not_guess_by_the_order_of_the_records():
    is_member = np.arange(400) >= 200
    assert Strategy(0.5, 0.5).guess(np.zeros(400), is_member).lower_bound() == 0


def bound(scores, is_member, people=None):
    return bound_from_images(scores, is_member, np.arange(len(is_member)) if people is None else people, 0.05)


def test_the_bound_seldom_passes_the_true_epsilon_and_comes_near_it():
    """Randomised response tells each coin truly with odds of e to 1, so its ε is exactly 1."""
    generator, is_member = np.random.default_rng(0), np.arange(900) < 450
    bounds = [
        bound({"told": 1.0 * (is_member ^ (generator.random(900) > 0.731))}, is_member) for _ in range(60)
    ]
    assert np.sum(np.array(bounds) > 1) <= 6 and np.median(bounds) > 0.6


def test_blind_attacks_prove_nothing_where_most_images_are_members_or_one_person_has_many():
    generator, is_member = np.random.default_rng(0), np.arange(1030) < 850
    people = np.arange(1030) // 10
    proofs = np.zeros(2)
    for _ in range(40):
        proofs[0] += bound({str(n): generator.normal(size=1030) for n in range(8)}, is_member) > 0
        proofs[1] += bound({"face": generator.normal(size=103)[people]}, is_member, people) > 0
    assert (proofs <= 5).all()
