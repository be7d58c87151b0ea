"""What an inversion left out, and why."""

from leakgauge.data.labels import readable
from leakgauge.errors import first_few
from leakgauge.result import Inversion
from leakgauge.sections.inversion.plan import MAX_CLASSES, MIN_HELD_OUT, InversionPlan


def not_tested(plan: InversionPlan, inversion: Inversion) -> dict[str, str]:
    left = {}
    no_images = f"It needs --data, with training images and {MIN_HELD_OUT} held-out images of each class."
    no_names = "It needs class names, from --labels or --data."
    one_class = "It needs two or more audited classes."
    for name, measure in inversion.losses:
        if measure is None:
            why = no_names if name in ("feature", "label") else no_images
            left[f"inversion.losses.{name}"] = one_class if plan.covered else why
    if not plan.names:
        left |= {f"inversion.{name}": no_names for name in ("wcal", "exposure", "blind_guess")}
    elif inversion.exposure is None:
        left["inversion.exposure"] = "The weighted losses have no room between their floor and their ceiling."
    if not plan.covered:
        left["ceilings"] = "They need held-out images, from --data."
        left["inversion.records"] = no_images
    if others := [output for output in range(plan.outputs) if output not in plan.audited]:
        names = first_few([readable(plan.names[output]) if plan.names else str(output) for output in others])
        if plan.options.classes:
            why = "They were not chosen with --classes."
        elif len(plan.audited) == MAX_CLASSES:
            why = f"By default, an audit takes a seeded sample of {MAX_CLASSES}. Name others with --classes."
        else:
            why = f"They lack training images, or {MIN_HELD_OUT} held-out ones."
        left["classes"] = f"{len(others)} of the {plan.outputs} were not audited ({names}). {why}"
    return left
