"""Which of several attacks may set the verdict, and how much choosing the best of them flatters it."""

from typing import Literal

import numpy as np

from leakgauge.sections.inversion.losses import Rates
from leakgauge.stats.arrays import Floats
from leakgauge.stats.intervals import paired

# What an attack knew apart from the target: nothing (plain), a prior that saw the audited classes (related),
# one that may have (unknown), one that saw the training images (private), or the public images (control).
PriorKnowledge = Literal["plain", "related", "unknown", "private", "control"]
RESAMPLES = 2000


def objection(
    knowledge: PriorKnowledge, own: Rates | None, control: Rates | None, control_leaks: bool
) -> str | None:
    """Why an attack cannot set the verdict. Where retrieval shows the classes, a prior may too."""
    if knowledge == "control":
        return "It is a control: it picks among public images, and rebuilds nothing."
    if knowledge == "private":
        return "It is a worst case: its prior was trained on the private images."
    if knowledge == "plain" or (knowledge == "unknown" and not control_leaks) or beats(own, control):
        return None
    if knowledge == "unknown":
        return "The images behind its prior show the classes too, and it does not beat retrieval among them."
    return "Its prior has seen the audited classes, and it does not beat retrieval."


def beats(own: Rates | None, control: Rates | None) -> bool:
    if not own or not control:
        return False
    if len(own.floor) == 1:
        return own.measure().low > control.measure().high
    return paired(own.by_trial.mean(0), control.by_trial.mean(0), level=0.9)[1] > 0


def allowance(attacks: list[Rates]) -> float:
    """The exposure that the best attack is expected to owe to luck (Efron's optimism).

    Classes are drawn again, or a single class's images. The best attack in each draw is compared with
    what the same attack scores in the audit.
    """
    exposures = [rates.exposure() for rates in attacks]
    if len(attacks) < 2 or not all(exposures):
        return 0.0
    random, classes = np.random.default_rng(0), len(attacks[0].floor)
    draws = random.integers(classes, size=(RESAMPLES, classes))

    def luck(rates: Rates) -> Floats:
        values, whole = rates.by_trial.mean(0), rates.measure()
        count = int(rates.count.sum())
        if classes > 1:
            again = values[draws].mean(1)
        else:
            again = random.binomial(count, min(1, whole.value), RESAMPLES) / count
        return (again - whole.value) / ((whole.ceiling or 1) - whole.floor)

    lucks = np.stack([luck(rates) for rates in attacks])
    best = (lucks + np.array([each.value for each in exposures if each])[:, None]).argmax(0)
    return max(0.0, float((lucks - lucks.mean(1, keepdims=True))[best, np.arange(RESAMPLES)].mean()))
