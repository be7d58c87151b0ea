"""The images and attacks of a membership test, whatever the target."""

import difflib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from leakgauge.attacks.membership import FAMILIES, Kind
from leakgauge.config import AuditOptions
from leakgauge.data.folders import name_under
from leakgauge.data.images import ImageSet
from leakgauge.data.name_lists import read_names
from leakgauge.errors import InputError, Problems
from leakgauge.risk.detection import Floats
from leakgauge.risk.verdict import Doubt

MIN_IMAGES = 5  # in each set, to run the attacks at all
Notes = NDArray[np.object_]  # for each image, why it was left out, or an empty text
KINDS = {"classifier": "a classifier", "weights": "a vision-language model", "endpoint": "an endpoint"}


@dataclass(frozen=True)
class Study:
    kind: Kind
    families: tuple[str, ...]
    members: ImageSet
    non_members: ImageSet
    queries: ImageSet
    names: list[str]  # of all three, in that order, as are the rows of every score
    captions: list[list[str]] | None = None  # may stop short of the queries
    doubts: list[Doubt] = field(default_factory=list)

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
    """Rows are the study's images. A score may stop short of the queries."""

    own: dict[str, Floats]
    before: dict[str, Floats]
    unanswered: dict[str, list[int]]


def names_under(root: Path, images: ImageSet) -> list[str]:
    return [name_under(root, file.path) for file in images.files if isinstance(file.path, Path)]


def choose_families(options: AuditOptions, kind: Kind) -> tuple[str, ...]:
    problems, chosen = Problems(), set()
    possible = [name for name, family in FAMILIES.items() if kind in family.kinds]
    for name in (name.lower().replace("_", "-") for name in read_names(options.membership)):
        if name in ("all", "default", "none"):
            chosen |= {
                each
                for each in possible
                if name == "all" or (name != "none" and kind in FAMILIES[each].default)
            }
        elif name in possible:
            chosen.add(name)
        else:
            near = difflib.get_close_matches(name, possible, n=1)
            problems.add(
                f"--membership {name}: for {KINDS[kind]}, choose from default, all, {', '.join(possible)}."
                + (f" Did you mean {near[0]}?" if near else "")
            )
    if options.reference_models and kind == "classifier" and not chosen & {"rmia", "lira"}:
        chosen |= {"rmia", "lira"}
    if not options.captions:
        chosen.discard("caption")
    if options.threshold is not None and not options.query_attack:
        problems.add("--threshold needs --query-attack, since each attack has its own scale.")
    if problems.found:
        raise problems.error()
    if not chosen and (kind != "classifier" or options.query):
        raise InputError(f"--membership {options.membership} leaves no attack to run.")
    return tuple(name for name in FAMILIES if name in chosen)
