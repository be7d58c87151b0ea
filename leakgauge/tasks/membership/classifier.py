"""Scores images on a classifier and on its reference models."""

from typing import Any

import numpy as np

from leakgauge.attacks.membership import FAMILIES
from leakgauge.attacks.membership import classifier as attacks
from leakgauge.attacks.membership.corruptions import SWEEP, Corruption, embedded
from leakgauge.data.image_sets import ImageFile, ImageSet
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.preprocessing_search import half_of
from leakgauge.models.target import Target
from leakgauge.planning.training import Training
from leakgauge.sections.membership.cohort import Cohort, Scored
from leakgauge.stats.arrays import Floats
from leakgauge.store import Payload
from leakgauge.tasks.step import Run, Step, step
from leakgauge.tasks.training import as_target, train_target

IMAGES_IN_A_TASK = 500


@step("train_reference", version=1)
def train_reference(run: Run, job: Training) -> Payload:
    return train_target.compute(run, job)


@step("score_images", version=2)
def score_with_classifier(
    run: Run, target: Target, images: ImageSet, families: tuple[str, ...], corruptions: list[Corruption]
) -> Payload:
    return dict(attacks.cheap_scores(target, images, images.labels, families, corruptions, run.device))


@step("score_images", version=1)
def score_with_attack(run: Run, target: Target, images: ImageSet, name: str, version: str) -> Payload:
    """`version` is here for the key."""
    return {name: attacks.run_attack(name, target, images, images.labels, run.device)}


def classifier_scores(
    run: Run,
    cohort: Cohort,
    target: Target,
    by_half: list[Preprocessing],
    references: list[Training],
    sweep: bool,
) -> Scored:
    """`by_half` has the preprocessing for each half of the images."""
    models = [
        target.with_preprocessing(each) for each in (by_half[:1] if by_half[0] == by_half[1] else by_half)
    ]
    cheap = tuple(name for name in cohort.families if not FAMILIES[name].needs_references)
    scores = _score_cohort(run, cohort, models, score_with_classifier, cheap, embedded(cheap))
    for name in cheap:
        if attack := FAMILIES[name].attack:
            scores |= _score_cohort(run, cohort, models, score_with_attack, name, attack.version)
    scores = dict(sorted(scores.items()))
    confidence = scores.pop("confidence")
    if references:
        scores |= _against_references(run, cohort, confidence, references)
    sweeps = _score_cohort(run, cohort, models, score_with_classifier, (), SWEEP) if sweep else {}
    sweeps.pop("confidence", None)
    return Scored(scores, sweeps=sweeps)


def _score_cohort(
    run: Run, cohort: Cohort, models: list[Target], scoring: Step[...], *arguments: Any
) -> dict[str, Floats]:
    """Scores each image once: on the only model, or on the one for the image's half."""

    def model_of(file: ImageFile) -> int:
        return half_of(file.sha256) if len(models) > 1 else 0

    batches = cohort.batches(IMAGES_IN_A_TASK)
    calls = [
        (model, ImageSet(files), *arguments)
        for number, model in enumerate(models)
        for batch in batches
        if (files := tuple(file for file in batch.files if model_of(file) == number))
    ]
    parts = [part.load() for part in scoring.map(run, calls)]
    scoring_order = np.argsort([model_of(file) for batch in batches for file in batch.files], kind="stable")
    rows = np.argsort(scoring_order)
    return {name: np.concatenate([part[name] for part in parts])[rows] for name in sorted(parts[0])}


def _against_references(
    run: Run, cohort: Cohort, own: Floats, references: list[Training]
) -> dict[str, Floats]:
    """`own` is the target's confidence in each image."""
    confidences = []
    for job, trained in zip(
        references, train_reference.map(run, [(job,) for job in references]), strict=True
    ):
        model = as_target(job, trained)[0]
        confidences.append(_score_cohort(run, cohort, [model], score_with_classifier, (), [])["confidence"])
    hashes = [file.sha256 for batch in cohort.batches(IMAGES_IN_A_TASK) for file in batch.files]
    inside = np.stack([np.isin(hashes, [file.sha256 for file in job.images.files]) for job in references])
    scores, theirs, known = {}, np.stack(confidences), cohort.known
    if "lira" in cohort.families:  # no reference model has seen a query, so only RMIA can score one
        scores["lira"] = attacks.lira(own[:known], theirs[:, :known], inside[:, :known])
    if "rmia" in cohort.families:
        # A query is compared with as many models as a known image is, so that their scores are alike.
        inside[1::2, known:] = ~inside[::2, known:]
        scores["rmia"] = attacks.rmia(own, theirs, inside)
    return scores
