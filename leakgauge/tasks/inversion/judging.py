"""Has the judges read images. They are imported late, so that a cached run loads none of them."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from leakgauge.data.images import Pictures, pick
from leakgauge.data.labels import label_columns, readable, vocabulary
from leakgauge.models.checkpoints.source import Source
from leakgauge.sections.inversion.guessing import caption_words, rank_candidates
from leakgauge.sections.inversion.outcomes import Judged, Reconstructions
from leakgauge.sections.inversion.plan import InversionPlan
from leakgauge.stats.arrays import Floats
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.features import stack
from leakgauge.tasks.inversion.tuning import Judge, Judges, load_judge, stock_judges
from leakgauge.tasks.step import Run, step

NAMES_IN_A_TASK = 128
CAPTIONS_IN_A_TASK = 20  # the slowest step, so this bounds how late a lost store is noticed


@step("caption", version=2)
def caption(run: Run, judge: Judge, prompt: str | None, pictures: Pictures, start: int) -> Payload:
    from leakgauge.models.judges.captioner import Captioner

    part = list(pick(pictures, slice(start, start + CAPTIONS_IN_A_TASK)))
    return {"captions": load_judge(run, Captioner, judge).caption(part, prompt)}


@step("classify_text", version=1)
def classify_text(run: Run, judge: Source, texts: list[str], names: list[str]) -> Payload:
    from leakgauge.models.judges.text import TextJudge

    model = run.load(TextJudge, judge)
    scores = model.score(texts, names)
    return {
        "values": scores,
        "same_meaning": (scores >= model.same_meaning) & (scores == scores.max(1)[:, None]),
    }


@step("classify_images", version=1)
def embed_images(run: Run, judge: Judge, pictures: Pictures) -> Payload:
    from leakgauge.models.judges.zero_shot import ZeroShot

    return {"values": load_judge(run, ZeroShot, judge).embed_images(pictures)}


@step("embed_labels", version=2)
def embed_labels(run: Run, judge: Source, names: list[str]) -> Payload:
    from leakgauge.models.judges.zero_shot import ZeroShot

    return {"values": run.load(ZeroShot, judge).embed_names(names)}


def _captions(
    run: Run, plan: InversionPlan, captioner: Judge, batches: Sequence[Pictures]
) -> list[list[str]]:
    starts = [(batch, start) for batch in batches for start in range(0, len(batch), CAPTIONS_IN_A_TASK)]
    written = caption.map(run, [(captioner, plan.options.prompt, *part) for part in starts])
    return [batch.load()["captions"] for batch in written]


def judge(
    run: Run, plan: InversionPlan, judges: Judges, made: Reconstructions, real: Sequence[Pictures]
) -> Judged:
    """One judge after another, each on every batch.

    A fine-tuned judge knows the class names. So the stock one makes the attacker's guesses, and gives the
    scores that are compared with those of other words.
    """
    batches, stock = [*made.batches, *real], stock_judges(plan)
    texts = _captions(run, plan, judges.captioner, batches)
    captions = [text for batch in texts for text in batch]
    images = stack(embed_images.map(run, [(stock.zero_shot, batch) for batch in batches]))

    words = vocabulary()
    own: list[list[str]] = [[] for _ in range(made.groups.max() + 1)]
    if plan.candidates:
        shared = others = list(dict.fromkeys(map(readable, plan.candidates)))
    else:
        if judges == stock:
            own = caption_words(captions[: len(made)], made.groups)
        shared = words
        others = sorted({word for found in own for word in found} - set(words))
    # Outputs that read alike share one label: no judge could tell them apart.
    labels, columns = label_columns(plan.names or [])
    parts = [
        list(part)
        for names in (words, others, labels)
        for part in batched(names, NAMES_IN_A_TASK, strict=False)
    ]
    embedded = stack(embed_labels.map(run, [(stock.zero_shot, part) for part in parts]))
    fits = images @ embedded.T
    word_scores, other_scores, name_scores = np.hsplit(fits, [len(words), len(words) + len(others)])
    tried = others if plan.candidates else words + others
    fits = other_scores if plan.candidates else fits[:, : len(tried)]
    guesses = rank_candidates(fits[: len(made)], tried, made.groups, shared, own)[: len(plan.audited)]
    if plan.names is None:
        return Judged(captions, {}, name_scores, word_scores, guesses, None, {})

    def read(texts: list[list[str]]) -> list[Artifact]:
        return classify_text.map(run, [(plan.judges["text_judge"], batch, labels) for batch in texts])

    *features, firsts = read([*texts, [found[0] for found in guesses]])
    scores: dict[str, Floats] = {"label": name_scores, "feature": stack(features)}
    untuned = {}
    if judges != stock:
        tuned = stack(embed_images.map(run, [(judges.zero_shot, batch) for batch in batches]))
        scores["label"] = tuned @ embedded[-len(labels) :].T
        untuned = {
            "label": name_scores[len(made) :],
            "feature": stack(read(_captions(run, plan, stock.captioner, real))),
        }
    same_meaning = firsts.load()["same_meaning"][:, [columns[output] for output in plan.audited]]
    return Judged(captions, scores, name_scores, word_scores, guesses, same_meaning.astype(float), untuned)
