"""Membership inference on any target that can give each image a score."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leakgauge.attacks.membership import FAMILIES, methods_of
from leakgauge.config import AuditOptions
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.properties import caption_properties, image_properties
from leakgauge.errors import InputError
from leakgauge.models.checkpoints.source import Source
from leakgauge.planning.cost import FEATURES, Cost
from leakgauge.progress import track
from leakgauge.result import Membership
from leakgauge.sections.contract import Answer
from leakgauge.sections.membership.cohort import MIN_IMAGES, Cohort, Scored
from leakgauge.sections.membership.conclusion import conclude
from leakgauge.sections.membership.exposure import answer_for_records
from leakgauge.sections.membership.not_tested import not_tested
from leakgauge.sections.membership.queries import answer_queries
from leakgauge.sections.membership.sample import Measured, Sample
from leakgauge.sections.membership.selection import Selection, select_images
from leakgauge.sections.membership.table import score_table
from leakgauge.sections.membership.verdict import unmeasured_finding
from leakgauge.stats.arrays import Floats
from leakgauge.stats.false_alarms import MEMBERSHIP_ALONE, MembershipShares
from leakgauge.store import Payload
from leakgauge.tasks.features import FEATURES_IN_A_TASK, image_features
from leakgauge.tasks.step import Run, step


@step("measure_properties", version=1)
def measure_properties(run: Run, images: ImageSet) -> Payload:
    return {
        "properties": [image_properties(file.content()) for file in track(images.files, "Measuring images")]
    }


@step("measure_membership", version=2)
def measure_membership(run: Run, sample: Sample, captions: list[str], shares: MembershipShares) -> Payload:
    """The figures alone. The verdict is drawn from them afresh in every run."""
    from sklearn.feature_extraction.text import HashingVectorizer

    from leakgauge.sections.membership.scoring import measure_attacks

    if captions:  # the sets may differ in how they are captioned
        words = HashingVectorizer(n_features=512).transform(captions).toarray()
        sample = replace(sample, content=np.hstack([sample.content, words]))
    measured, scores = measure_attacks(sample, shares)
    return {"measured": measured.model_dump_json(), **scores}


@dataclass(frozen=True)
class MembershipSection[Target]:
    """A kind supplies the images and their scores. The controls, figures and verdict are the same for all."""

    options: AuditOptions
    judges: dict[str, Source]  # with the `blind_encoder`
    cohort: Cohort
    score: Callable[[Run, Target], Scored]
    passes_per_image: int = 1
    false_alarms: MembershipShares = MEMBERSHIP_ALONE

    def cost(self) -> Cost:
        count = len(self.cohort.names)
        return Cost(
            steps=[f"test the membership of {count:,} images"],
            gflop=FEATURES * self.cohort.known,
            passes=self.passes_per_image * count,
        )

    def run(self, run: Run, target: Target) -> Answer:
        options, cohort, scored = self.options, self.cohort, self.score(run, target)
        if not scored.own:
            raise InputError(f"--membership {options.membership} leaves no attack that suits this model.")
        known = cohort.members.batches(FEATURES_IN_A_TASK) + cohort.non_members.batches(FEATURES_IN_A_TASK)
        content = image_features(run, self.judges["blind_encoder"], known) if cohort.members else None
        kept = select_images(cohort, scored, content)
        learned: dict[str, Floats] = {}
        answers = None
        if content is None or min(kept.sizes) < MIN_IMAGES:
            found = vars(unmeasured_finding(bool(cohort.members), cohort.doubts + kept.doubts()))
        else:
            measured, learned = self._measure(run, scored, kept, self._properties(run, known), content)
            answers = answer_for_records(cohort, scored, kept, measured.leak_detected)
            found = conclude(cohort, scored, kept, measured, answers, options.membership_bands)
        result = Membership(
            **found,
            members=kept.sizes[0],
            non_members=kept.sizes[1],
            left_out=kept.left_out,
            queries=answer_queries(options, cohort, scored, kept) if cohort.queries else None,
        )
        sets = {"members": cohort.members, "non_members": cohort.non_members, "query": cohort.queries}
        used = {name: images for name, images in sets.items() if images}
        table = score_table(cohort, scored, learned, kept, answers)
        return Answer(result, not_tested(cohort, result), used, table)

    def _properties(self, run: Run, batches: list[ImageSet]) -> dict[str, Floats]:
        """What can be measured of the images and their captions without the target, such as sharpness."""
        measured = measure_properties.map(run, [(batch,) for batch in batches])
        by_image = [each for batch in measured for each in batch.load()["properties"]]
        for properties, captions in zip(by_image, self.cohort.captions or [], strict=False):
            properties |= caption_properties(captions)
        return {name: np.array([each[name] for each in by_image]) for name in by_image[0]}

    def _measure(
        self, run: Run, scored: Scored, kept: Selection, properties: dict[str, Floats], content: Floats
    ) -> tuple[Measured, dict[str, Floats]]:
        """Also gives the kept images' scores, with those of the combined attacks and the blind baseline."""
        cohort = self.cohort
        sample = Sample(
            is_member=kept.is_member,
            scores=kept.of(scored.own),
            before=kept.of(scored.before),
            properties=kept.of(properties),
            content=content[kept.rows],
            need_captions=tuple(
                methods_of(name for name in cohort.families if FAMILIES[name].needs_captions)
            ),
            sweeps=kept.of(scored.sweeps),
            methods=methods_of(cohort.families),
            details=kept.of(scored.details),
            people=cohort.person_numbers[kept.rows] if cohort.people else None,
        )
        captions = [" ".join(cohort.captions[row]) for row in kept.rows] if cohort.captions else []
        stored = measure_membership(run, sample, captions, self.false_alarms).load()
        return Measured.model_validate_json(stored.pop("measured")), stored
