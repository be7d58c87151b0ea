"""Turns the evidence into the measures, detections and verdict of the inversion section."""

from dataclasses import dataclass
from typing import Any

from leakgauge.comparison import SEVERITY
from leakgauge.result import ClassResult, Losses, Measure
from leakgauge.risk import choice
from leakgauge.risk.detection import Detection, Floats
from leakgauge.risk.evidence import Evidence, detect
from leakgauge.risk.guessing import guess_rate
from leakgauge.risk.losses import WCAL_LOSSES, composite, measure_losses
from leakgauge.risk.verdict import (
    Doubt,
    Finding,
    attack_doubts,
    band,
    decide,
    detection_doubts,
    explain_band,
    judge_doubts,
    without_an_attack,
)


@dataclass(frozen=True)
class Rules:
    weights: tuple[float, ...]
    paper_bands: tuple[float, ...]
    exposure_bands: tuple[float, ...]


@dataclass(frozen=True)
class Attempt:
    """One attack: what it aimed at, and how well it went. Lists run over the audited classes."""

    attack: str
    evidence: Evidence
    outputs: list[int]
    names: list[str] | None
    guesses: list[list[str]]
    same_meaning: Floats | None
    retention: dict[str, float]
    weakness: Doubt | None = None  # why finding little with it proves little
    standing: choice.Standing = "plain"


class _Scored:
    def __init__(self, attempt: Attempt, detection: Detection, rules: Rules) -> None:
        self.attempt, self.detection, self.losses = attempt, detection, measure_losses(attempt.evidence)
        self.wcal = composite(self.losses, rules.weights)
        self.overall = self._measures()
        self.exposure: Measure | None = self.overall["exposure"]
        self.doubts = attack_doubts(attempt.retention, attempt.weakness)
        self.classes = [
            ClassResult(
                index=output,
                name=attempt.names[place] if attempt.names else None,
                inferred_labels=attempt.guesses[place],
                guessed=None if attempt.same_meaning is None else bool(attempt.same_meaning[place, place]),
                leak_detected=bool(detection.classes and detection.classes[place]),
                p_value=detection.class_p_values[place] if detection.classes else None,
                **self._measures(place),
            )
            for place, output in enumerate(attempt.outputs)
        ]

    def _measures(self, only: int | None = None) -> dict[str, Any]:
        return {
            "losses": Losses(**{name: rates.measure(only) for name, rates in self.losses.items()}),
            "wcal": self.wcal and self.wcal.measure(only),
            "exposure": self.wcal and self.wcal.exposure(only),
        }

    @property
    def strength(self) -> float:
        return self.exposure.value if self.exposure else self.overall["wcal"].value if self.wcal else 0


def score_inversion(attempts: list[Attempt], rules: Rules) -> dict[str, Any]:
    """The fields of `Inversion` that follow from the evidence. They are those of the attack that decides."""
    real = [attempt for attempt in attempts if attempt.standing != "control"]
    scored = [
        _Scored(attempt, detection, rules)
        for family in (real, [attempt for attempt in attempts if attempt.standing == "control"])
        for attempt, detection in zip(family, detect([each.evidence for each in family]), strict=True)
    ]
    control = scored[-1] if len(scored) > len(real) else None
    objections = {
        each: choice.objection(
            each.attempt.standing,
            each.wcal,
            control.wcal if control else None,
            bool(control and control.detection.leak),
        )
        for each in scored
    }
    admitted = [each for each in scored if not objections[each]]
    allowance = choice.allowance([each.wcal for each in admitted if each.wcal])
    findings = {each: _decide(each, admitted, allowance, rules) for each in admitted}
    best = max(
        admitted or scored[: len(real)] or scored,
        key=lambda each: (SEVERITY[findings[each].verdict] if admitted else 0, each.strength),
    )
    attempt, (unread, doubts) = best.attempt, judge_doubts(best.losses, best.attempt.names)
    finding = findings.get(best) or without_an_attack(attempt.attack, objections[best], best.exposure, doubts)
    paper_band = band(best.overall["wcal"].value, rules.paper_bands) if best.wcal else None
    if paper_band and paper_band != finding.verdict:
        finding.reasons.append(explain_band(finding.verdict, paper_band, best.overall["wcal"]))
    return {
        **vars(finding),
        **best.overall,
        "attack": attempt.attack,
        "classes": best.classes,
        "leak_detected": any(each.detection.leak for each in admitted or scored[: len(real)]),
        "p_values": best.detection.p_values,
        "paper_band": paper_band,
        "wcal_is_partial": any(name not in best.losses for name in WCAL_LOSSES),
        "wcal_by_trial": best.wcal.by_trial.mean(1).tolist() if best.wcal else [],
        "blind_guess": None if attempt.same_meaning is None else guess_rate(attempt.same_meaning),
        "retention": attempt.retention,
        "allowance": allowance,
        "unread_by": unread,
        "attacks": [
            each.overall
            | {
                "name": each.attempt.attack,
                "leak_detected": each.detection.leak,
                "left_out": objections[each],
            }
            for each in sorted(scored, key=lambda each: (each is not best, -each.strength))
        ],
    }


def _decide(own: _Scored, admitted: list[_Scored], allowance: float, rules: Rules) -> Finding:
    """One sound attack is enough to have seen a leak, so the others' faults raise no doubt."""
    evidence = own.attempt.evidence
    doubts = judge_doubts(own.losses, own.attempt.names)[1] + own.doubts * all(
        each.doubts for each in admitted
    )
    doubts += detection_doubts(evidence.classes, int(evidence.groups.max()) + 1)
    has_ceilings = evidence.real_groups is not None
    finding = decide(
        own.detection.leak, own.exposure, own.classes, doubts, rules.exposure_bands, has_ceilings, allowance
    )
    if len(admitted) > 1:
        said = f"The strongest of {len(admitted)} attacks was {own.attempt.attack}"
        finding.reasons.insert(
            1,
            said + f"; the verdict takes {allowance:.0%} off for that choice."
            if allowance >= 0.005
            else said + ".",
        )
    return finding
