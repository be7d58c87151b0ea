"""Which images count in the figures: not those without a score, and not those that are in both sets."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakgauge.data.copies import Sketches, has_copy
from leakgauge.sections.membership.cohort import Cohort, Scored
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.roc import Bools
from leakgauge.stats.rule import Doubt

MAX_LEFT_OUT = 0.2  # of the images, for a low verdict
# A copy is this much nearer than an image's nearest neighbour in its own set usually is. Drawings and
# digits all resemble each other, so no fixed distance would do.
NEARER = 0.2
FARTHEST = 0.08  # cosine distance
BLOCK = 1024


@dataclass(frozen=True)
class Selection:
    notes: NDArray[np.object_]  # for each image of the cohort, why it was left out, or an empty text
    rows: Ints  # the members and non-members that count
    is_member: Bools  # for each of those
    left_out: Counter[str]  # how many members and non-members have each note

    @property
    def sizes(self) -> tuple[int, int]:
        return int(self.is_member.sum()), int((~self.is_member).sum())

    def of(self, columns: dict[str, Floats]) -> dict[str, Floats]:
        return {name: values[self.rows] for name, values in columns.items()}

    def doubts(self) -> list[Doubt]:
        known = len(self.rows) + self.left_out.total()
        if self.left_out.total() <= MAX_LEFT_OUT * known:
            return []
        said = ", ".join(f"{count} {reason}" for reason, count in sorted(self.left_out.items()))
        return [Doubt(f"Of {known} images, many were left out: {said}.", "See the notes in scores.csv.")]


def select_images(cohort: Cohort, scored: Scored, content: Floats | None) -> Selection:
    """`content` has an unrelated encoder's features of the members and non-members, where both are known."""
    is_member, notes = np.arange(cohort.known) < len(cohort.members), np.full(len(cohort.names), "", object)
    for reason, unanswered in scored.unanswered.items():
        notes[unanswered] = reason
    known = notes[: cohort.known]
    if content is not None:
        sketches = np.concatenate([cohort.members.sketches, cohort.non_members.sketches])
        known[find_copies(sketches, content, is_member)] = "near-duplicate"
    rows = np.flatnonzero(known == "")
    return Selection(notes, rows, is_member[rows], Counter(filter(None, known)))


def _nearest(rows: Floats, among: Floats, skip: int = 0) -> Floats:
    """Cosine distance to the nearest of `among`, after passing over `skip` of them."""
    blocks = (1 - rows[start : start + BLOCK] @ among.T for start in range(0, len(rows), BLOCK))
    return np.concatenate([np.partition(block, skip, axis=1)[:, skip] for block in blocks])


def find_copies(sketches: Sketches, content: Floats, is_member: Bools) -> Bools:
    """Marks both images of each pair, also after resizing, recompression, mirroring or a slight crop."""
    found = np.zeros(len(is_member), bool)
    usual = [_nearest(content[side], content[side], skip=1) for side in (is_member, ~is_member)]
    limit = np.clip(NEARER * np.median(np.concatenate(usual)), 1e-4, FARTHEST)
    for side in is_member, ~is_member:
        found[side] = has_copy(sketches[side], sketches[~side]) | (
            _nearest(content[side], content[~side]) < limit
        )
    return found
