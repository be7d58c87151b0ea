"""The answers for single images and people, on scores whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.data.image_sets import ImageFile, ImageSet
from leakgauge.sections.membership import exposure, queries
from leakgauge.sections.membership.cohort import Cohort, Scored
from leakgauge.sections.membership.selection import select_images
from leakgauge.stats.roc import Draws


def answers(scores, members, others, people=None, leak_detected=True):
    """The scores are those of the members, the non-members, and then any further training images."""
    scores = scores if isinstance(scores, dict) else {"attack": scores}
    count = len(next(iter(scores.values())))
    files = tuple(ImageFile(b"", 0, str(row), (1, 1), b"") for row in range(count))
    cohort = Cohort(
        ImageSet(files[:members]),
        ImageSet(files[members : members + others]),
        ImageSet(),
        [str(row) for row in range(count)],
        other_members=ImageSet(files[members + others :]),
        people=people,
        people_in_training=frozenset(people[:members] if people else ()),
    )
    scored = Scored(scores)
    return exposure.answer_for_records(cohort, scored, select_images(cohort, scored, None), leak_detected)


def test_every_training_image_gets_a_p_value_and_few_of_those_named_stand_out_by_chance():
    generator, shares = np.random.default_rng(0), []
    for _ in range(30):
        scores = generator.normal(size=2000)
        scores[1700:] += 5  # all past the balanced sets
        found = answers(scores, 500, 500)
        named = found.rows[found.is_exposed]
        assert len(found.p_values) == 1500 and np.sum(named >= 1700) > 280
        shares.append(np.mean(named < 1700))
    assert 0.02 < np.mean(shares) <= 0.1


def test_attacks_at_chance_seldom_name_anyone_and_never_without_a_detected_leak():
    generator = np.random.default_rng(0)
    useless = ({name: generator.normal(size=600) for name in "abcdef"} for _ in range(100))
    assert sum(bool(answers(scores, 300, 300).most_exposed) for scores in useless) <= 10
    assert not answers(1.0 * (np.arange(600) < 300), 300, 300, leak_detected=False).most_exposed


def test_the_non_members_that_chose_the_attack_give_no_p_value():
    scores = np.random.default_rng(0).normal(size=(2, 600))
    assert answers(dict(zip("ab", scores, strict=True)), 300, 300).summary.non_members == 200


@pytest.mark.parametrize(("others", "said"), [(8, "too few to name any"), (60, "does not mean that none is")])
def test_with_few_non_members_naming_nobody_does_not_read_as_no_exposure(others, said):
    scores = np.random.default_rng(0).normal(size=200 + others)
    scores[:5] += 100
    found = answers(scores, 200, others)
    assert not found.most_exposed and said in " ".join(exposure.describe_answers(found, True))


@given(st.lists(st.integers(0, 8), min_size=1, max_size=40))
def test_with_one_class_the_weighted_p_values_are_the_plain_ones(known):
    known, scores = np.array(known, float), np.arange(-1, 10, 0.5)
    weighted = exposure.class_weighted_p_values(scores, np.zeros(22, int), known, np.zeros(len(known), int))
    assert weighted == pytest.approx(queries.p_values(scores, known))


def test_an_easy_class_that_fills_the_training_set_is_not_taken_for_exposed():
    generator = np.random.default_rng(0)
    labels, known_labels = (np.arange(4000) < 3600).astype(int), (np.arange(2000) < 200).astype(int)
    scores, known = (generator.normal(size=len(each)) + 3 * each for each in (labels, known_labels))
    assert np.mean(queries.p_values(scores, known) <= 0.05) > 0.3
    assert np.mean(exposure.class_weighted_p_values(scores, labels, known, known_labels) <= 0.05) < 0.08


@pytest.mark.parametrize("unseen_people", [True, False])
def test_people_whose_images_stand_out_are_named(unseen_people):
    generator, person = np.random.default_rng(0), np.arange(2000) // 5
    if not unseen_people:
        person %= 200
    scores = generator.normal(size=2000) + 4 * (np.arange(2000) < 200)
    people = answers(scores, 1000, 1000, [f"person {number}" for number in person]).people
    named = {each.name for each in people if each.exposed}
    assert len(people) == 200 and named >= {f"person {number}" for number in range(40)} and len(named) < 52


def test_intervals_and_shuffles_allow_for_one_persons_images_being_alike():
    generator, people = np.random.default_rng(0), np.arange(400) // 10
    is_member = people < 20
    missed, alarms, both = np.zeros(2), np.zeros(2), [Draws(is_member, people), Draws(is_member)]
    for _ in range(40):
        scores = generator.normal(size=40)[people] + 0.3 * generator.normal(size=400)
        for number, draws in enumerate(both):
            figures = draws.bootstrap(scores)
            low, high = draws.interval(figures, 0)
            missed[number] += not low <= 0.5 <= high
            alarms[number] += np.mean(draws.by_chance(scores)[0] >= figures[0, 0]) <= 0.05
    assert missed[0] <= 5 and alarms[0] <= 5
    assert missed[1] > 12 and alarms[1] > 6


def test_a_person_with_images_in_both_sets_keeps_as_many_in_each():
    people, is_member = np.array([0, 0, 0, 1, 1, 2, 3]), np.array([1, 0, 0, 1, 1, 0, 0], bool)
    shuffled = Draws(is_member, people).shuffled
    assert (shuffled[:3].sum(0) == 1).all() and (shuffled[3] == shuffled[4]).all() and shuffled.any(1).all()
