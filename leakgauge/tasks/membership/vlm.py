"""Scores images on a vision-language model, by its weights or through its endpoint."""

import functools
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, batched, chain, product
from typing import Any

import numpy as np

from leakgauge.attacks.membership import Readings, corruptions
from leakgauge.attacks.membership.corruptions import ORIGINAL, Corruption
from leakgauge.config import AuditOptions
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import pick
from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.vlm.endpoint import Endpoint
from leakgauge.models.vlm.weights import VLMTarget
from leakgauge.progress import track
from leakgauge.sections.membership.cohort import Cohort, Scored
from leakgauge.stats.arrays import Floats
from leakgauge.store import Payload
from leakgauge.tasks.features import stack
from leakgauge.tasks.membership.weight_change import read_vlm, with_weight_change
from leakgauge.tasks.step import Run, step

IMAGES_IN_A_TASK = 20
TEXTS_IN_A_TASK = 2000


@step("score_images", version=3)
def score_with_weights(
    run: Run, model: VLMTarget, images: ImageSet, captions: list[list[str]], asked: tuple[Any, ...]
) -> Payload:
    """`asked` has the fields of `Asked`, whose module is slow to import."""
    from leakgauge.attacks.membership.white_box import Asked, Attacker

    pictures = list(pick(images, slice(None)))
    own, before = run.load(Attacker, model).score(pictures, captions or None, Asked(*asked))
    numbers = [*own.scores.values(), *own.sweeps.values(), *before.scores.values()]
    if not all(np.isfinite(values).all() for values in numbers):
        raise InputError("The model gives NaN or infinite scores. Its training may have diverged.")
    return {"own": own._asdict(), "before": before._asdict()}


@step("compare_texts", version=1)
def compare_texts(run: Run, embedder: Source, pairs: list[tuple[str, str]]) -> Payload:
    from leakgauge.models.judges.text import Embedder

    one, other = (run.load(Embedder, embedder).embed(side) for side in zip(*pairs, strict=True))
    return {"values": (one * other).sum(1).round(5)}  # equal texts tie, whatever batch they were in


def vlm_scores(
    run: Run, model: VLMTarget | Endpoint, options: AuditOptions, cohort: Cohort, embedder: Source | None
) -> Scored:
    """The `embedder` is needed where descriptions are compared."""

    def similarity(ones: Iterable[str | None], others: Iterable[str | None]) -> Floats:
        pairs = [(one or "", other or "") for one, other in zip(ones, others, strict=True)]
        calls = [(embedder, list(part)) for part in batched(pairs, TEXTS_IN_A_TASK, strict=False)]
        return stack(compare_texts.map(run, calls)).astype(float)

    def with_texts(
        columns: dict[str, list[float]], readings: Readings, described: Iterable[Corruption]
    ) -> dict[str, Floats]:
        """Adds how alike the descriptions of each image and of its `described` copies are."""
        scores = {name: np.array(values, float) for name, values in columns.items()}
        for corruption in described:
            if changed := readings.descriptions.get(str(corruption)):
                scores[corruption.score_name("text")] = similarity(readings.descriptions[ORIGINAL], changed)
        return scores

    if isinstance(model, Endpoint):
        own, before = _ask_endpoint(run, model, options, cohort), Readings({}, {}, {})
    else:
        own, before = _read_weights(run, model, options, cohort)
    described = corruptions.described(cohort.families, sweep=False)
    scores = with_texts(own.scores, own, described)
    sweeps = with_texts(own.sweeps, own, corruptions.SWEEP_TEXT if options.sweep else ())
    if not isinstance(model, Endpoint):
        scored = Scored(scores, with_texts(before.scores, before, described), sweeps=sweeps)
        if "weight-change" in cohort.families and (model.weights.adapter or model.before):
            return _with_weight_change(run, scored, model, options.instruction, cohort)
        return scored

    if (captions := cohort.captions) and "caption" in cohort.families:
        texts = [text for text, each in zip(own.descriptions[ORIGINAL], captions, strict=False) for _ in each]
        fits = similarity(texts, chain.from_iterable(captions))
        scores["caption_similarity"] = np.maximum.reduceat(fits, [0, *accumulate(map(len, captions[:-1]))])
    by_image = list(zip(*own.descriptions.values(), strict=True))
    refused = [row for row, replies in enumerate(by_image) if None in replies]
    empty = [row for row, replies in enumerate(by_image) if "" in replies and None not in replies]
    return Scored(scores, unanswered={"refused": refused, "empty": empty}, sweeps=sweeps)


def _with_weight_change(
    run: Run, scored: Scored, model: VLMTarget, instruction: str, cohort: Cohort
) -> Scored:
    """The images go in the order of their hashes, which says nothing about their sets."""
    files = cohort.images.files[: len(cohort.captions or cohort.names)]
    order = sorted(range(len(files)), key=lambda row: files[row].sha256)
    images, places = ImageSet(tuple(files[row] for row in order)), np.argsort(order)
    captions = cohort.captions and [cohort.captions[row] for row in order]
    non_members = sorted(places[cohort.rows("non_members")].tolist())
    return with_weight_change(
        scored, read_vlm(run, model, images, captions, instruction, non_members), places
    )


def _read_weights(
    run: Run, model: VLMTarget, options: AuditOptions, cohort: Cohort
) -> tuple[Readings, Readings]:
    batches, captions = cohort.batches(IMAGES_IN_A_TASK), cohort.captions or []
    asked = options.instruction, cohort.families, options.sweep
    calls = [
        (model, batch, captions[end - len(batch) : end], asked)
        for batch, end in zip(batches, accumulate(map(len, batches)), strict=True)
    ]
    parts = [part.load() for part in score_with_weights.map(run, calls)]
    own, before = (Readings.joined([Readings(**part[side]) for part in parts]) for side in ("own", "before"))
    return own, before


def _ask_endpoint(run: Run, endpoint: Endpoint, options: AuditOptions, cohort: Cohort) -> Readings:
    """Each reply is stored as it comes. It expires, since the model behind a name can change."""
    views = [None, *corruptions.described(cohort.families, options.sweep)]

    def reply(images: ImageSet, row: int, view: Corruption | None) -> str | None:
        key = f"ask/{digest_of(endpoint, options.instruction, images.files[row].sha256, view)}"
        stored = run.store.read(key)
        if stored and time.time() - stored[1]["time"] < options.reply_hours * 3600:
            return stored[1]["text"]
        text = endpoint.describe(view.apply(images[row]) if view else images[row], options.instruction)
        run.store.put(key, {"text": text, "time": time.time()})
        return text

    def ask(images: ImageSet) -> list[str | None]:
        questions = list(product(range(len(images)), views))
        with ThreadPoolExecutor(options.concurrency) as pool:
            replies = pool.map(lambda question: reply(images, *question), questions)
            return [next(replies) for _ in track(questions, "Asking the endpoint")]

    batches = cohort.batches(max(IMAGES_IN_A_TASK, 4 * options.concurrency))
    texts = [text for batch in batches for text in run.task("ask", functools.partial(ask, batch))]
    descriptions = {str(view or ORIGINAL): texts[place :: len(views)] for place, view in enumerate(views)}
    return Readings({}, {}, descriptions)
