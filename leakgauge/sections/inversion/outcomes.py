"""What the steps of an inversion give for one attack."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from leakgauge.data.images import Pictures
from leakgauge.result import Records
from leakgauge.sections.inversion.evidence import Reading, Stealing
from leakgauge.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class Reconstructions:
    batches: list[Pictures]
    groups: Ints  # each image's place among the audited classes; decoys count on from there
    trials: Ints
    retention: dict[str, float]
    queries: int | None = None  # for the audited classes

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> Image.Image:
        batch = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self.batches[batch][index - self._starts[batch]]

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *map(len, self.batches)])


@dataclass(frozen=True)
class Judged:
    """Rows are the reconstructions, and then the real images for the ceilings."""

    captions: list[str]
    scores: dict[str, Floats]  # (images, labels) for feature and label loss, where the classes have names
    name_scores: Floats  # (images, labels) from the stock zero-shot judge, as is the next
    word_scores: Floats  # (images, vocabulary)
    guesses: list[list[str]]  # for each audited class
    same_meaning: Floats | None  # (classes, classes): does the first guess for one mean the other's name?
    untuned: dict[str, Floats]  # where the judges are fine-tuned: their scores on the real images before


@dataclass(frozen=True)
class Evaluated:
    quality: Reading
    stealing: Stealing
    evaluation_accuracy: float
    proxy_accuracy: float


class Nearness(NamedTuple):
    test: Records
    distances: Floats  # (reconstructions of audited classes, 2): to training images, and to held-out ones


class Outcome(NamedTuple):
    made: Reconstructions
    judged: Judged
    evaluated: Evaluated | None
    nearness: Nearness | None
