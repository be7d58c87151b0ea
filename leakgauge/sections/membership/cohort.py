"""The images and attacks of a membership test, whatever the target."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from leakgauge.access import Access, allows
from leakgauge.attacks.membership import FAMILIES, Suited, methods_of
from leakgauge.attacks.membership.weight_change.control import Planted
from leakgauge.config import AuditOptions
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.name_lists import read_choices
from leakgauge.data.walking import name_under
from leakgauge.errors import InputError, Problems, first_few
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.rule import Doubt

MIN_IMAGES = 5  # in each set, to run the attacks at all
IMAGES_FOR_LOW = 500  # in each set, for the intervals of many attacks to be narrow enough


SETS = ("members", "non_members", "queries", "other_members", "canaries")


@dataclass(frozen=True)
class Cohort:
    """The verdict rests on `members` and `non_members`. Rows are the images of all the `SETS` in turn."""

    members: ImageSet
    non_members: ImageSet
    queries: ImageSet
    names: list[str]  # for each row
    captions: list[list[str]] | None = None  # may stop short of the queries
    families: tuple[str, ...] = ()  # the attacks from the registry that run
    suited: Suited | None = None  # the sort of target, where the registry has attacks for it
    access: Access = "weights"  # of a classifier
    doubts: list[Doubt] = field(default_factory=list)
    taken_on_trust: bool = True  # nothing can check that the members were trained on
    other_members: ImageSet = field(default_factory=ImageSet)  # scored only to answer for each of them
    training_images: int = 0  # all that there are, scored or not
    canaries: ImageSet = field(default_factory=ImageSet)
    canary_coins: list[bool] = field(default_factory=list)  # whether each was trained on
    people: list[str] | None = None  # for each row; empty where the person is not known
    people_in_training: frozenset[str] = frozenset()

    @property
    def known(self) -> int:
        return len(self.members) + len(self.non_members)

    @property
    def images(self) -> ImageSet:
        """Of every row."""
        return ImageSet(tuple(file for name in SETS for file in getattr(self, name).files))

    def rows(self, name: str) -> Ints:
        """Those of one of the `SETS`."""
        start = sum(len(getattr(self, earlier)) for earlier in SETS[: SETS.index(name)])
        return np.arange(start, start + len(getattr(self, name)))

    def batches(self, size: int, sets: Iterable[str] = SETS) -> list[ImageSet]:
        return [batch for name in sets for batch in getattr(self, name).batches(size)]

    @property
    def person_numbers(self) -> Ints:
        """For each row. An image of nobody known gets a number of its own."""
        first_row: dict[str, int] = {}
        people = self.people or [""] * len(self.names)
        return np.array([first_row.setdefault(name, row) if name else row for row, name in enumerate(people)])


@dataclass(frozen=True)
class Scored:
    """Rows are the cohort's. A score may stop at the end of any set after the non-members."""

    own: dict[str, Floats]
    before: dict[str, Floats] = field(default_factory=dict)  # of the model before fine-tuning
    unanswered: dict[str, list[int]] = field(default_factory=dict)  # rows without a score, by the reason
    sweeps: dict[str, Floats] = field(default_factory=dict)  # see `SWEEP_POINTS`; plotted, and in no verdict
    details: dict[str, Floats] = field(default_factory=dict)  # (rows, readings) that a score is fitted to
    planted: Planted | None = None  # the positive control


def names_under(root: Path, images: ImageSet) -> list[str]:
    return [name_under(root, file.path) for file in images.files if isinstance(file.path, Path)]


def choose_families(options: AuditOptions, kind: Suited, access: Access = "weights") -> tuple[str, ...]:
    """`access` is a classifier's. A group such as `default` leaves out the attacks that need more."""
    if options.leaves_out("membership"):
        if options.query:
            raise InputError("--query is a question about membership, which --only inversion leaves out.")
        return ()
    possible = [name for name, family in FAMILIES.items() if kind in family.suits]
    allowed = [name for name in possible if allows(access, FAMILIES[name].access)]
    groups = {
        "default": [name for name in allowed if kind in FAMILIES[name].default],
        "all": allowed,
        "none": [],
    }
    problems = Problems()
    named = problems.attempt(read_choices, options.membership, [*groups, *possible], "--membership")
    if options.threshold is not None and not options.query_attack:
        problems.add("--threshold needs --query-attack, since each attack has its own scale.")
    if named is None or problems.found:
        raise problems.error()
    chosen = {family for name in named for family in groups.get(name, [name])}
    if name := min(chosen.difference(allowed), default=None):
        raise InputError(
            f"--membership {name} needs the model's {FAMILIES[name].access}, and has its {access}."
        )
    with_references = {name for name in possible if FAMILIES[name].needs_references}
    if options.reference_models and not chosen & with_references:
        chosen |= with_references
    if not options.captions:
        chosen = {name for name in chosen if not FAMILIES[name].needs_captions}
    if not chosen and (kind != "classifier" or options.query or options.only):
        raise InputError(f"--membership {options.membership} leaves no attack to run.")
    families = tuple(name for name in FAMILIES if name in chosen)
    if options.query_attack and options.query_attack not in (scores := list(methods_of(families))):
        raise InputError(f"--query-attack {options.query_attack}: choose among {first_few(scores, 80)}.")
    return families
