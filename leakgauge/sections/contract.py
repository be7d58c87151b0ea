"""What a section gives. A section is one question that an audit asks of its target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from leakgauge.data.image_sets import ImageSet
from leakgauge.result import Inversion, Membership
from leakgauge.sections.inversion.outcomes import Reconstructions


@dataclass(frozen=True)
class Answer:
    """All that a section gives."""

    result: Inversion | Membership
    not_tested: dict[str, str]  # the reason for each part that was left out
    images: dict[str, ImageSet]  # the sets that it used, by their name in the result
    scores: list[list[Any]] | None = None  # the rows of scores.csv
    reconstructions: Mapping[str, Reconstructions] = field(default_factory=dict)  # by attack
    private: ImageSet | None = None  # real images that the report may show


class Skipped(NamedTuple):
    """Stands in for a section that does not run."""

    reason: str
    prevents_low: bool = False  # it suits the target, and the user did not leave it out


LEFT_OUT = Skipped("It was left out with --only.")
