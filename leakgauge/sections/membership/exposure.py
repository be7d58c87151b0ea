"""An answer for each training image and each person: does it stand out from those that training never saw?"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import false_discovery_control

from leakgauge.attacks.membership.calibration import normal_scores
from leakgauge.result import ExposedImage, Exposure, Person
from leakgauge.sections.membership.cohort import Cohort, Scored
from leakgauge.sections.membership.queries import choose_attack, p_values
from leakgauge.sections.membership.selection import Selection
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.roc import Bools

FALSE_DISCOVERIES = 0.1  # the share of those named, on average, that may stand out by chance alone
MOST_LISTED = 100  # images in the result; scores.csv has them all
MIN_UNSEEN_PEOPLE = 19  # fewer cannot give a p-value of 0.05


@dataclass(frozen=True)
class Answers:
    summary: Exposure
    rows: Ints  # the training images that have a p-value
    p_values: Floats
    is_exposed: Bools
    most_exposed: list[ExposedImage]
    people: list[Person] | None


def class_weighted_p_values(scores: Floats, labels: Ints, known: Floats, known_labels: Ints) -> Floats:
    """As `p_values`, where the known non-members have another mix of classes (Tibshirani et al. 2019).

    Each counts for as many tested images as its class has for each known one. Every class must have one.
    """
    classes = max(labels.max(), known_labels.max()) + 1
    tested_share = np.bincount(labels, minlength=classes) / len(labels)
    known_share = np.bincount(known_labels, minlength=classes) / len(known_labels)
    weight = tested_share / np.maximum(known_share, 1e-12)
    order = np.argsort(known)
    from_here_up = np.append(weight[known_labels[order]][::-1].cumsum()[::-1], 0)
    as_high = from_here_up[np.searchsorted(known[order], scores)]
    return np.minimum(1, (weight[labels] + as_high) / (weight[labels] + from_here_up[0]))


def discoveries(chances: Floats) -> Bools:
    """Benjamini and Hochberg's rule, which allows for shared non-members (Bates et al. 2023)."""
    return np.asarray(false_discovery_control(chances) <= FALSE_DISCOVERIES)


def answer_for_records(
    cohort: Cohort, scored: Scored, kept: Selection, leak_detected: bool
) -> Answers | None:
    """Nobody is named unless a leak was detected: that test allows for sets that differ in other ways."""
    training = np.concatenate([kept.rows[kept.is_member], cohort.rows("other_members")])
    usable = {name: scores for name, scores in scored.own.items() if len(scores) > training.max()}
    if not usable:
        return None
    attack, is_calibrating = choose_attack(kept.of(usable), kept.is_member, cohort.person_numbers[kept.rows])
    scores, calibrating, labels = usable[attack], kept.rows[is_calibrating], np.array(cohort.images.labels)
    if not len(rows := training[np.isin(labels[training], labels[calibrating])]):
        return None
    chances = class_weighted_p_values(scores[rows], labels[rows], scores[calibrating], labels[calibrating])
    is_exposed = discoveries(chances) & leak_detected
    highest_first = [place for place in np.argsort(-scores[rows], kind="stable") if is_exposed[place]]
    most_exposed = [
        ExposedImage(file=cohort.names[rows[place]], score=scores[rows[place]], p_value=chances[place])
        for place in highest_first[:MOST_LISTED]
    ]
    summary = Exposure(
        attack=attack,
        training_images=max(cohort.training_images, len(training)),
        scored=len(rows),
        non_members=len(calibrating),
        false_discovery_rate=FALSE_DISCOVERIES,
        fewest_named=math.ceil(len(rows) / (FALSE_DISCOVERIES * (len(calibrating) + 1)) - 1e-9),
        exposed=int(is_exposed.sum()),
    )
    people = _people(cohort, scores, rows, chances, is_exposed, calibrating, leak_detected)
    return Answers(summary, rows, chances, is_exposed, most_exposed, people)


def _people(
    cohort: Cohort,
    scores: Floats,
    rows: Ints,
    chances: Floats,
    is_exposed: Bools,
    calibrating: Ints,
    leak_detected: bool,
) -> list[Person] | None:
    """A person's mean score is set against those of people with no training image. Where too few of those
    are known, the p-values of the person's own images are merged by Simes's rule."""
    if not cohort.people or not (places := _by_person([cohort.people[row] for row in rows])):
        return None
    ranks = normal_scores(scores)  # so that no single image sets a mean
    unseen = [
        ranks[calibrating[own]].mean()
        for name, own in _by_person([cohort.people[row] for row in calibrating]).items()
        if name not in cohort.people_in_training
    ]
    if len(unseen) >= MIN_UNSEEN_PEOPLE:
        merged = p_values(np.array([ranks[rows[own]].mean() for own in places.values()]), np.array(unseen))
    else:
        merged = np.array([false_discovery_control(chances[own]).min() for own in places.values()])
    people = [
        Person(
            name=name,
            images=len(own),
            exposed_images=int(is_exposed[own].sum()),
            p_value=chance,
            exposed=bool(stands_out and leak_detected),
        )
        for (name, own), chance, stands_out in zip(places.items(), merged, discoveries(merged), strict=True)
    ]
    return sorted(people, key=lambda person: (person.p_value, -person.exposed_images, person.name))


def _by_person(names: list[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        if name:
            places.setdefault(name, []).append(place)
    return places


def describe_answers(answers: Answers, leak_detected: bool) -> list[str]:
    if not leak_detected:
        return []
    found = answers.summary
    if found.exposed:
        said = [f"{found.exposed:,} of {found.scored:,} training images can be named as exposed."]
    elif found.fewest_named > found.scored:
        said = [f"{found.non_members} non-members are too few to name any image, however exposed it is."]
    else:
        said = [
            f"No image can be named, which does not mean that none is exposed: with {found.non_members:,} "
            f"non-members, at least {found.fewest_named:,} must stand out together."
        ]
    if answers.people and (count := sum(person.exposed for person in answers.people)):
        said.append(f"{count:,} of {len(answers.people):,} people can be named as exposed.")
    return said
