"""Measures how near each reconstruction lies to real images, in an unrelated encoder's features."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from leakgauge.data.image_sets import ImageSet
from leakgauge.result import Records
from leakgauge.sections.inversion.outcomes import Nearness, Reconstructions
from leakgauge.sections.inversion.plan import InversionPlan
from leakgauge.sections.inversion.records import compare_records, nearest_distances
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.store import Payload
from leakgauge.tasks.features import FEATURES_IN_A_TASK, image_features
from leakgauge.tasks.step import Run, step


def compared_images(plan: InversionPlan) -> tuple[ImageSet, ImageSet]:
    """Equally many of each class. A prior's own images would draw the reconstructions to their side."""
    train, held_out = plan.train.only(plan.audited), plan.held_out.only(plan.audited)
    first, second = (held_out.part(number, of=3) for number in (0, 1))
    wanted = Counter(train.per_class(plan.options.record_images).labels)
    counts = wanted & Counter(first.labels + second.labels)
    return train.up_to(counts), held_out.up_to_from_parts(counts, 2)


@step("compare_records", version=2)
def _compare(
    run: Run, made: Floats, groups: Ints, sides: Sequence[Floats], labels: Sequence[Ints], attacks: int
) -> Payload:
    distances = [nearest_distances(made, groups, *side) for side in zip(sides, labels, strict=True)]
    test = compare_records(made, groups, sides, labels, attacks)
    return {"test": test.model_dump(), "distances": np.column_stack(distances)}


def measure_nearness(run: Run, plan: InversionPlan, made: Reconstructions, attacks: int) -> Nearness:
    encoder, audited = plan.judges["blind_encoder"], made.groups < len(plan.audited)
    features, real = image_features(run, encoder, made.batches), compared_images(plan)
    sides = [image_features(run, encoder, side.batches(FEATURES_IN_A_TASK)) for side in real]
    labels = [np.searchsorted(plan.audited, side.labels) for side in real]
    found = _compare(run, features[audited], made.groups[audited], sides, labels, attacks).load()
    return Nearness(Records(**found["test"]), found["distances"])
