"""Adds the controls to an attack's scores, and makes the membership section and the table of scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from leakgauge.data.images import ImageSet
from leakgauge.data.properties import caption_properties, image_properties
from leakgauge.errors import InputError, first_few
from leakgauge.progress import track
from leakgauge.result import ExposedImage, Membership, Queries, Query
from leakgauge.risk.detection import Floats, Ints
from leakgauge.risk.membership import queries
from leakgauge.risk.membership.copies import find_copies
from leakgauge.risk.membership.roc import Bools
from leakgauge.risk.verdict import Doubt
from leakgauge.store import Payload
from leakgauge.tasks.evaluation import FEATURES_IN_A_TASK, embed
from leakgauge.tasks.fetching import Setting
from leakgauge.tasks.judging import stack
from leakgauge.tasks.membership.study import MIN_IMAGES, Study
from leakgauge.tasks.step import Run, step

# Of a classifier audit's 5%, inversion takes 4.
ALPHAS = {"classifier": 0.01, "weights": 0.05, "endpoint": 0.05}
MOST_EXPOSED = 10
Table = list[list[Any]]


@dataclass(frozen=True)
class Scored:
    """Rows are the study's images. A score may stop short of the queries."""

    own: dict[str, Floats]
    before: dict[str, Floats]
    unanswered: dict[str, list[int]]


@step("measure_images", version=1)
def measure_images(run: Run, images: ImageSet) -> Payload:
    found = [image_properties(file.content()) for file in track(images.files, "Measuring images")]
    return {
        "properties": [numbers for numbers, _ in found],
        "values": np.stack([sketch for _, sketch in found]),
    }


@step("score_membership", version=1)
def score_membership(
    run: Run,
    columns: tuple[Any, ...],
    captions: list[str],
    doubts: list[Doubt],
    bands: tuple[float, ...],
    alpha: float,
) -> Payload:
    from sklearn.feature_extraction.text import HashingVectorizer

    from leakgauge.risk.membership.scoring import Sample, measure_attacks
    from leakgauge.risk.membership.verdict import decide

    is_member, own, before, properties, content = columns
    if captions:  # the sets may differ in how they are captioned
        content = np.hstack([content, HashingVectorizer(n_features=512).transform(captions).toarray()])
    section, scores, sure = measure_attacks(Sample(is_member, own, before, properties, content), alpha)
    finding = decide(section, sure, (int(is_member.sum()), int((~is_member).sum())), doubts, bands)
    # JSON objects are stored with sorted keys, so the ranking travels beside them.
    return {
        "section": to_jsonable_python(section | vars(finding)),
        "ranking": list(section["attacks"]),
        **scores,
    }


def conclude(run: Run, setting: Setting, study: Study, scored: Scored) -> tuple[Membership, Table]:
    options, known = setting.options, len(study.members) + len(study.non_members)
    if not any(not name.startswith("sweep/") for name in scored.own):
        raise InputError(f"--membership {options.membership} leaves no attack that suits this model.")
    is_member, notes = np.arange(known) < len(study.members), np.full(len(study.names), "", object)
    for reason, unanswered in scored.unanswered.items():
        notes[unanswered] = reason
    fields: dict[str, Any] = {
        "verdict": "inconclusive",
        "reasons": ["No members were given, so only single images were tested."],
        "advice": ["Pass --members to measure how well the attacks work on this model."],
    }
    learned: dict[str, Floats] = {}
    if study.members:
        batches = [
            batch for side in (study.members, study.non_members) for batch in side.batches(FEATURES_IN_A_TASK)
        ]
        content = stack(embed.map(run, [(setting.judges["blind_encoder"], batch) for batch in batches]))
        measured = measure_images.map(run, [(batch,) for batch in batches])
        notes[:known][find_copies(stack(measured), content, is_member)] = "near-duplicate"
    rows = np.flatnonzero(notes[:known] == "")
    sizes = int(is_member[rows].sum()), int((~is_member[rows]).sum())
    doubts = list(study.doubts)
    if left_out := {
        reason: int(np.sum(notes[:known] == reason)) for reason in sorted(set(notes[:known]) - {""})
    }:
        said = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
        if len(rows) < 0.8 * known:
            doubts.append(
                Doubt(f"Of {known} images, many were left out: {said}.", "See the notes in scores.csv.")
            )
    if min(sizes) >= MIN_IMAGES:
        numbers = [each for batch in measured for each in batch.load()["properties"]]
        captions = study.captions[:known] if study.captions else []
        numbers = [
            own | caption_properties(texts) for own, texts in zip(numbers, captions, strict=False)
        ] or numbers
        properties = {name: np.array([numbers[row][name] for row in rows]) for name in numbers[0]}
        own, before = (
            {name: values[rows] for name, values in side.items()} for side in (scored.own, scored.before)
        )
        learned = score_membership(
            run,
            (is_member[rows], own, before, properties, content[rows]),
            [" ".join(captions[row]) for row in rows] if captions else [],
            doubts,
            options.membership_bands,
            ALPHAS[study.kind],
        ).load()
        fields, ranking = learned.pop("section"), learned.pop("ranking")  # type: ignore[assignment]
        fields["attacks"] = {name: fields["attacks"][name] for name in ranking}
        fields["most_exposed"] = _most_exposed(
            learned[fields["best"]], is_member[rows], [study.names[r] for r in rows]
        )
    elif study.members:
        fields |= {"reasons": ["Too few images were left to score.", *(doubt.reason for doubt in doubts)]}
        fields |= {"advice": [doubt.advice for doubt in doubts]}
    answers = _answer(setting, study, scored, is_member, rows, notes) if study.queries else None
    section = Membership(**fields, members=sizes[0], non_members=sizes[1], left_out=left_out, queries=answers)
    return section, _table(study, scored, learned, rows, notes)


def _most_exposed(scores: Floats, is_member: Bools, names: list[str]) -> list[ExposedImage]:
    p_values = queries.p_values(scores, scores[~is_member])
    rows = [row for row in np.argsort(-scores, kind="stable") if is_member[row]][:MOST_EXPOSED]
    return [ExposedImage(file=names[row], score=scores[row], p_value=p_values[row]) for row in rows]


def _answer(
    setting: Setting, study: Study, scored: Scored, is_member: Bools, rows: Ints, notes: Any
) -> Queries:
    options, count = setting.options, len(study.names)
    usable = {name: v for name, v in scored.own.items() if len(v) == count and not name.startswith("sweep/")}
    if not usable or (options.query_attack and options.query_attack not in usable):
        raise InputError(
            f"--query-attack: the queries have scores from {first_few(list(usable), 70) or 'no attack'}."
        )
    choices = [options.query_attack] if options.query_attack else list(usable)
    attack, calibrating = queries.choose_attack(
        {name: usable[name][rows] for name in choices}, is_member[rows]
    )
    scores, known = usable[attack], usable[attack][rows][calibrating]
    limit = queries.threshold(known, options.query_fpr) if options.threshold is None else options.threshold
    p_values, asked = queries.p_values(scores, known), range(count - len(study.queries), count)
    return Queries(
        attack=attack,
        threshold=limit,
        false_positive_rate=options.query_fpr if options.threshold is None else None,
        non_members=len(known),
        images=[
            Query(file=study.names[row], score=None, p_value=None, member=None)
            if notes[row]
            else Query(
                file=study.names[row],
                score=scores[row],
                p_value=p_values[row] if len(known) else None,
                member=None if limit is None else bool(scores[row] > limit),
            )
            for row in sorted(asked, key=lambda row: (bool(notes[row]), -scores[row]))
        ],
    )


def _table(study: Study, scored: Scored, learned: dict[str, Floats], rows: Ints, notes: Any) -> Table:
    sets = (
        ["member"] * len(study.members)
        + ["non-member"] * len(study.non_members)
        + ["query"] * len(study.queries)
    )
    columns = {
        name: dict(zip(rows.tolist(), values.tolist(), strict=True)) for name, values in learned.items()
    }
    columns |= {name: dict(enumerate(values.tolist())) for name, values in scored.own.items()}
    names = sorted(columns)
    return [["file", "set", "left_out", *names]] + [
        [file, sets[row], notes[row], *("" if notes[row] else columns[name].get(row, "") for name in names)]
        for row, file in enumerate(study.names)
    ]
