"""Guesses what each output stands for, as an attacker who has no class names would."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from leakgauge.result import Measure
from leakgauge.sections.inversion.detection import affinity
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.intervals import measured_rate

GUESSES = 5
# Words that describe any reconstruction rather than its subject.
FILLER = re.compile(
    "(abstract|blurr(y|ed)|colou?r(s|ed|ful)?|image|object|pattern|photo|picture|pixelated|background|close|"
    "shape|black|blue|brown|gr[ae]y|green|pink|purple|red|white|yellow|dark|light|large|small)s?"
)


def caption_words(captions: Sequence[str], groups: Ints) -> list[list[str]]:
    """For each group, the words that recur in its captions."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    counts: list[Counter[str]] = [Counter() for _ in range(groups.max() + 1)]
    for caption, group in zip(captions, groups, strict=True):
        words = dict.fromkeys(re.findall(r"[^\W\d_]{3,}", caption.lower()))
        counts[group].update(w for w in words if w not in ENGLISH_STOP_WORDS and not FILLER.fullmatch(w))
    return [[word for word, count in found.most_common(GUESSES) if count > 1] for found in counts]


def rank_candidates(
    scores: Floats, words: Sequence[str], groups: Ints, shared: Sequence[str], own: list[list[str]]
) -> list[list[str]]:
    """The best guesses for each group, among the `shared` candidates and its `own` caption words.

    `scores` is (images, words), from the zero-shot judge.
    """
    guesses = []
    for fit, extra in zip(affinity(scores, groups), own, strict=True):
        allowed = {*shared, *extra}
        guesses.append([words[i] for i in np.argsort(-fit, kind="stable") if words[i] in allowed][:GUESSES])
    return guesses


def guess_rate(same_meaning: Floats) -> Measure:
    """From a (guesses, names) table of 0 and 1. The floor is the rate against the other classes' names."""
    classes = len(same_meaning)
    floor = (same_meaning.sum() - same_meaning.trace()) / max(1, classes * (classes - 1))
    return measured_rate(same_meaning.diagonal(), float(floor))
