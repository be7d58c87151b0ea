"""The registry of attacks.

An inversion attack is a file with an `invert` function, and a line in `ATTACKS`. A membership attack is a
line in `membership.FAMILIES`. An attack's properties are fields of its entry: its name decides nothing.
"""

import re
import secrets
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from torch import Tensor

from leakgauge.access import Access, allows
from leakgauge.attacks import fv, fv_gan, gmi, labels_only, lucent, pixels, retrieval, scores_only
from leakgauge.attacks.membership import FAMILIES, Family, MembershipAttack, methods_of
from leakgauge.attacks.oracle import Oracle
from leakgauge.attacks.request import Request
from leakgauge.errors import InputError
from leakgauge.limits import ATTACK_NAME
from leakgauge.models.device import seeded
from leakgauge.models.target import Target


class Attack(NamedTuple):
    invert: Callable[[Any, Request], Tensor]
    """Gets a `Target` where it needs the weights, and else an `Oracle`. Gives RGB from 0 to 1."""
    steps: int
    access: Access = "weights"
    prior: Literal["generator", "images"] | None = None
    strong: bool = False  # whether finding little with it can mean low risk
    takes_layer: bool = False
    version: str = "1"  # raise it when the images change
    needs_critic: bool = False  # the one that its prior was trained against


def _published_gmi(steps: int, keep_over: float) -> Attack:
    invert = partial(gmi.invert_as_published, keep_over=keep_over)
    return Attack(invert, steps, prior="generator", needs_critic=True)


ATTACKS = {
    "fv": Attack(fv.invert, 64, strong=True, takes_layer=True),
    "fv-gan": Attack(fv_gan.invert, 64, prior="generator", takes_layer=True),
    "gmi": Attack(gmi.invert, 100, prior="generator"),
    "gmi-a": _published_gmi(5000, keep_over=0.7),
    "gmi-b": _published_gmi(7500, keep_over=0.8),
    "gmi-c": _published_gmi(10_000, keep_over=0.8),
    "lucent": Attack(lucent.invert, 512),
    "scores-only": Attack(scores_only.invert, 2000, "scores", "generator"),
    "labels-only": Attack(labels_only.invert, 2000, "labels", "generator"),
    "retrieval": Attack(retrieval.invert, 1, "scores", "images"),
    "pixels": Attack(pixels.invert, 64),
}
REGISTRY = ChainMap[str, Any](ATTACKS, FAMILIES)  # a name stands for one attack, whatever its section
# The built-in attacks and their scores, the groups in --membership, and the scores that an audit adds.
_RESERVED = {*REGISTRY, *methods_of(FAMILIES), "default", "all", "none", "blind", "combined", "confidence"}
DEFAULT_ATTACKS: dict[Access, str] = {"weights": "fv", "scores": "scores-only", "labels": "labels-only"}
CONTROL = "retrieval"  # it ranks by labels where there are no scores, so it runs with any access


def register(name: str, attack: Attack | MembershipAttack) -> None:
    """Lets `attack=name`, or `membership=name`, run an attack of your own in this process.

    Nothing shows whether its code has changed, so it never gets the stored output of an earlier registration.
    """
    if name in _RESERVED or not re.fullmatch(ATTACK_NAME, name):
        raise InputError(f"An attack needs a new name of small letters, digits and hyphens, not {name!r}.")
    for table in REGISTRY.maps:
        table.pop(name, None)
    attack = attack._replace(version=secrets.token_hex())
    if isinstance(attack, MembershipAttack):
        FAMILIES[name] = Family({name: name}, ("classifier",), attack=attack, access=attack.access)
    else:
        ATTACKS[name] = attack


def runs_with(name: str, access: Access) -> bool:
    return name == CONTROL or allows(access, ATTACKS[name].access)


def run_attack(name: str, target: Target, request: Request) -> tuple[Tensor, int | None]:
    """The images, on the CPU, and how many queries they took. An attack on the weights makes none."""
    attack = ATTACKS[name]
    if not runs_with(name, target.access):
        raise ValueError(f"{name} needs the target's {attack.access}.")
    oracle = None if attack.access == "weights" else Oracle(target, attack.access, request.device)
    with seeded(request.seed, request.device):
        images = attack.invert(oracle or target, request)
    shape = (len(request.outputs), 3, *target.preprocessing.size)
    if images.shape != shape or not ((images > -1e-3) & (images < 1 + 1e-3)).all():
        raise ValueError(f"The attack {name} must give a tensor of shape {shape}, with values from 0 to 1.")
    return images.detach().cpu(), oracle.queries if oracle else None
