"""The images and attacks of a membership test, whatever the target."""

from dataclasses import dataclass, field
from pathlib import Path

from leakgauge.attacks.membership import FAMILIES, Suited, methods_of
from leakgauge.config import AuditOptions
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.name_lists import read_choices
from leakgauge.data.walking import name_under
from leakgauge.errors import InputError, Problems, first_few
from leakgauge.stats.arrays import Floats
from leakgauge.stats.rule import Doubt

MIN_IMAGES = 5  # in each set, to run the attacks at all
IMAGES_FOR_LOW = 300  # in each set, for the intervals of many attacks to be narrow enough


@dataclass(frozen=True)
class Cohort:
    members: ImageSet
    non_members: ImageSet
    queries: ImageSet
    names: list[str]  # of all three, in that order, as are the rows of every score
    captions: list[list[str]] | None = None  # may stop short of the queries
    families: tuple[str, ...] = ()  # the attacks from the registry that run
    suited: Suited | None = None  # the sort of target, where the registry has attacks for it
    doubts: list[Doubt] = field(default_factory=list)
    taken_on_trust: bool = True  # nothing can check that the members were trained on

    @property
    def known(self) -> int:
        return len(self.members) + len(self.non_members)

    def batches(self, size: int) -> list[ImageSet]:
        return [
            batch
            for images in (self.members, self.non_members, self.queries)
            for batch in images.batches(size)
        ]


@dataclass(frozen=True)
class Scored:
    """Rows are the cohort's images. A score may stop short of the queries."""

    own: dict[str, Floats]
    before: dict[str, Floats] = field(default_factory=dict)  # of the model before fine-tuning
    unanswered: dict[str, list[int]] = field(default_factory=dict)  # rows without a score, by the reason
    sweeps: dict[str, Floats] = field(default_factory=dict)  # see `SWEEP_POINTS`; plotted, and in no verdict


def missing_controls(has_weights: bool) -> list[Doubt]:
    """What the rule for `low` asks of membership, and leakgauge cannot do yet."""
    lacks = "a positive control, which would show that the attacks can see a light leak in this model"
    if has_weights:
        lacks += ", and the strongest attack on weights, which reads their change in training"
    return [
        Doubt(
            f"A membership leak cannot be ruled out: leakgauge lacks {lacks}.",
            "To gate on membership, pass --baseline with an audit that you have approved.",
            only_rules_out_low=True,
        )
    ]


def names_under(root: Path, images: ImageSet) -> list[str]:
    return [name_under(root, file.path) for file in images.files if isinstance(file.path, Path)]


def choose_families(options: AuditOptions, kind: Suited) -> tuple[str, ...]:
    if options.leaves_out("membership"):
        if options.query:
            raise InputError("--query is a question about membership, which --only inversion leaves out.")
        return ()
    possible = [name for name, family in FAMILIES.items() if kind in family.suits]
    groups = {
        "default": [name for name in possible if kind in FAMILIES[name].default],
        "all": possible,
        "none": [],
    }
    problems = Problems()
    named = problems.attempt(read_choices, options.membership, [*groups, *possible], "--membership")
    if options.threshold is not None and not options.query_attack:
        problems.add("--threshold needs --query-attack, since each attack has its own scale.")
    if named is None or problems.found:
        raise problems.error()
    chosen = {family for name in named for family in groups.get(name, [name])}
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
