"""What the membership statistics take and give. Unlike them, it is quick to import."""

from dataclasses import dataclass, field

from leakgauge.result import Control, Matched, Measure, MembershipAttack, Record, SweepPoint, TopOfRanking
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.roc import Bools


@dataclass(frozen=True)
class Sample:
    """Rows are images."""

    is_member: Bools
    scores: dict[str, Floats]  # by attack
    before: dict[str, Floats]  # the same of the model before fine-tuning
    properties: dict[str, Floats]
    content: Floats
    need_captions: tuple[str, ...] = ()  # the attacks that read the training captions
    sweeps: dict[str, Floats] = field(default_factory=dict)  # as in `Scored`
    methods: dict[str, str] = field(default_factory=dict)  # of the attacks that are variants of one method
    details: dict[str, Floats] = field(default_factory=dict)  # as in `Scored`
    people: Ints | None = None  # a number for each image's person, where they are known


class Measured(Record):
    """The figures of a membership section. Its fields are those of `Membership`, but for the last."""

    leak_detected: bool
    confounded: bool
    blind: Control
    best: str
    auc: Measure
    tpr_at_5_fpr: Measure
    tpr_at_1_fpr: Measure | None
    attacks: dict[str, MembershipAttack]
    top_of_ranking: TopOfRanking
    matched: Matched | None
    sweeps: dict[str, list[SweepPoint]]
    tpr_lower_bound: float
    """The least that the TPR at 5% FPR can be, for the best of the attacks that show a leak."""
