"""Which inversion attacks an audit runs."""

import difflib
from importlib.util import find_spec

from leakgauge.attacks import ATTACKS, DEFAULT_ATTACKS, runs_with
from leakgauge.config import AuditOptions
from leakgauge.data.name_lists import read_names
from leakgauge.errors import InputError, Problems
from leakgauge.models.target import Target


def read_attacks(options: AuditOptions) -> list[str]:
    """Those that the options name, which may be none."""
    names = [name.lower().replace("_", "-") for name in read_names(options.attack or [])]
    problems = Problems()
    for name in names:
        if name not in ATTACKS:
            near = difflib.get_close_matches(name, ATTACKS, n=1)
            problems.add(
                f"--attack {name}: choose from {', '.join(ATTACKS)}."
                + (f" Did you mean {near[0]}?" if near else "")
            )
        elif name == "lucent" and not find_spec("lucent"):
            problems.add("--attack lucent needs the extra: pip install 'leakgauge[lucent]'.")
    if problems.found:
        raise problems.error()
    return list(dict.fromkeys(names))


def fit_attacks(named: list[str], options: AuditOptions, target: Target) -> list[str]:
    """The named attacks, where the target allows them, or the one that suits it."""
    attacks = named or [DEFAULT_ATTACKS[target.access]]
    if barred := [name for name in attacks if not runs_with(name, target.access)]:
        raise InputError(
            f"--attack {barred[0]} needs the {ATTACKS[barred[0]].access} of {target.name}, and has its "
            f"{target.access}. Use {DEFAULT_ATTACKS[target.access]}."
        )
    if options.layer:
        if not any(ATTACKS[name].takes_layer for name in attacks):
            raise InputError("--layer is for the attacks fv and fv-gan.")
        target.at_layer(options.layer, [0])
    return attacks
