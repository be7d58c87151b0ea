"""Scores images on a classifier and on its reference models."""

from typing import Any

import numpy as np

from leakgauge.attacks.membership import FAMILIES
from leakgauge.attacks.membership import classifier as attacks
from leakgauge.attacks.membership.calibration import calibrated_scores
from leakgauge.attacks.membership.corruptions import SWEEP, Corruption, embedded
from leakgauge.data.image_sets import ImageFile, ImageSet
from leakgauge.models.checkpoints.bases import NO_BASE, SCRATCH, Base
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.preprocessing_search import half_of
from leakgauge.models.target import Target
from leakgauge.planning.training import Training
from leakgauge.sections.membership.cohort import SETS, Cohort, Scored
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.store import Payload
from leakgauge.tasks.membership.weight_change import Part, read_classifier, with_weight_change
from leakgauge.tasks.step import Run, Step, step
from leakgauge.tasks.training import as_target, train_target

IMAGES_IN_A_TASK = 500


@step("train_reference", version=1)
def train_reference(run: Run, job: Training) -> Payload:
    return train_target.compute(run, job)


@step("score_images", version=3)
def score_with_classifier(
    run: Run, target: Target, images: ImageSet, families: tuple[str, ...], corruptions: list[Corruption]
) -> Payload:
    return dict(attacks.cheap_scores(target, images, images.labels, families, corruptions, run.device))


@step("score_images", version=1)
def score_with_attack(run: Run, target: Target, images: ImageSet, name: str, version: str) -> Payload:
    """`version` is here for the key."""
    return {name: attacks.run_attack(name, target, images, images.labels, run.device)}


@step("calibrate_scores", version=1)
def calibrate(run: Run, target: Target, base: Base, images: ImageSet, confidence: Floats) -> Payload:
    start = base.start_of(target.network.module) if base.name != NO_BASE else {}
    features = attacks.untrained_features(target, start, images, run.device)
    return dict(calibrated_scores(confidence, features, images.labels))


def classifier_scores(
    run: Run,
    cohort: Cohort,
    target: Target,
    by_half: list[Preprocessing],
    references: list[Training],
    sweep: bool,
    base: Base = SCRATCH,
) -> Scored:
    """`by_half` has the preprocessing for each half of the images."""
    halves = by_half[:1] if by_half[0] == by_half[1] else by_half
    models, families = [target.with_preprocessing(each) for each in halves], cohort.families
    # Changed copies cost a pass each, so only the images that a verdict or a query needs get them.
    first, rest = (cohort.batches(IMAGES_IN_A_TASK, sets) for sets in (SETS[:3], SETS[3:]))
    cheap = tuple(name for name in families if name in ("loss", "augmented"))
    scores = _score_batches(run, first, models, score_with_classifier, cheap, embedded(families))
    plain = tuple(name for name in cheap if name != "augmented")
    for name, more in _score_batches(run, rest, models, score_with_classifier, plain, []).items():
        scores[name] = np.concatenate([scores[name], more])
    for name in families:
        if attack := FAMILIES[name].attack:
            scores |= _score_batches(run, first + rest, models, score_with_attack, name, attack.version)
    confidence = scores.pop("confidence")
    if "calibrated" in families:
        pool, places = _pooled(cohort, [0] * len(confidence))
        in_pool = confidence[np.unique(places, return_index=True)[1]]
        stored = calibrate(run, target, base, pool[0], in_pool).load()
        scores |= {name: values[places] for name, values in stored.items()}
    scores = dict(sorted(scores.items()))
    if references:
        scores |= _against_references(run, cohort, confidence, references)
    sweeps = _score_batches(run, first, models, score_with_classifier, (), SWEEP) if sweep else {}
    sweeps.pop("confidence", None)
    scored = Scored(scores, sweeps=sweeps)
    if "weight-change" in families:
        pool, places = _pooled(cohort, [half_of(file.sha256) % len(models) for file in cohort.images.files])
        parts = [Part(models[number], images) for number, images in pool.items()]
        non_members = sorted(places[cohort.rows("non_members")].tolist())
        scored = with_weight_change(scored, read_classifier(run, parts, base, non_members), places)
    return scored


def _pooled(cohort: Cohort, groups: list[int]) -> tuple[dict[int, ImageSet], Ints]:
    """For attacks that learn from all the images together: the images by group, and each row's place among
    them. Each image is there once, and their order says nothing about their sets."""
    keys = [(group, file.sha256, file.label) for group, file in zip(groups, cohort.images.files, strict=True)]
    files = dict(sorted(dict(zip(keys, cohort.images.files, strict=True)).items()))
    place = {key: number for number, key in enumerate(files)}
    pool = {
        group: ImageSet(tuple(file for key, file in files.items() if key[0] == group))
        for group in sorted(set(groups))
    }
    return pool, np.array([place[key] for key in keys])


def _score_batches(
    run: Run, batches: list[ImageSet], models: list[Target], scoring: Step[...], *arguments: Any
) -> dict[str, Floats]:
    """Scores each image once: on the only model, or on the one for the image's half."""
    if not batches:
        return {}

    def model_of(file: ImageFile) -> int:
        return half_of(file.sha256) if len(models) > 1 else 0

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
    confidences, batches = [], cohort.batches(IMAGES_IN_A_TASK)
    for job, trained in zip(
        references, train_reference.map(run, [(job,) for job in references]), strict=True
    ):
        model = as_target(job, trained)[0]
        confidences.append(_score_batches(run, batches, [model], score_with_classifier, (), [])["confidence"])
    hashes = [file.sha256 for file in cohort.images.files]
    inside = np.stack([np.isin(hashes, [file.sha256 for file in job.images.files]) for job in references])
    scores, theirs, known = {}, np.stack(confidences), cohort.known
    if "lira" in cohort.families:  # no reference model has seen a query, so only RMIA can score one
        scores["lira"] = attacks.lira(own[:known], theirs[:, :known], inside[:, :known])
    if "rmia" in cohort.families:
        slope = attacks.offline_slope(theirs[:, :known], inside[:, :known])
        # A query is compared with as many models as a known image is, so that their scores are alike.
        inside[1::2, known:] = ~inside[::2, known:]
        scores["rmia"] = attacks.rmia(own, theirs, inside, slope)
    return scores
