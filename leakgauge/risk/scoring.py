"""Turns the evidence into the measures, detections and verdict of the inversion section."""

from dataclasses import dataclass
from typing import Any

from leakgauge.result import ClassResult, Losses
from leakgauge.risk.detection import Floats
from leakgauge.risk.evidence import Evidence
from leakgauge.risk.guessing import guess_rate
from leakgauge.risk.losses import WCAL_LOSSES, composite, measure_losses
from leakgauge.risk.verdict import attack_doubts, band, decide, detection_doubts, explain_band, judge_doubts


@dataclass(frozen=True)
class Rules:
    weights: tuple[float, ...]
    paper_bands: tuple[float, ...]
    exposure_bands: tuple[float, ...]


@dataclass(frozen=True)
class Attempt:
    """What was attacked and how well the attack itself went. Lists run over the audited classes."""

    outputs: list[int]
    names: list[str] | None
    guesses: list[list[str]]
    same_meaning: Floats | None
    retention: dict[str, float]
    full_strength: bool


def score_inversion(evidence: Evidence, attempt: Attempt, rules: Rules) -> dict[str, Any]:
    """The fields of `Inversion` that follow from the evidence."""
    losses, detection = measure_losses(evidence), evidence.detect()
    wcal = composite(losses, rules.weights)

    def measures(only: int | None = None) -> dict[str, Any]:
        return {
            "losses": Losses(**{name: rates.measure(only) for name, rates in losses.items()}),
            "wcal": wcal and wcal.measure(only),
            "exposure": wcal and wcal.exposure(only),
        }

    classes = [
        ClassResult(
            index=output,
            name=attempt.names[place] if attempt.names else None,
            inferred_labels=attempt.guesses[place],
            guessed=None if attempt.same_meaning is None else bool(attempt.same_meaning[place, place]),
            leak_detected=bool(detection.classes and detection.classes[place]),
            p_value=detection.class_p_values[place] if detection.classes else None,
            **measures(place),
        )
        for place, output in enumerate(attempt.outputs)
    ]
    overall = measures()
    doubts = judge_doubts(losses, attempt.names) + attack_doubts(attempt.retention, attempt.full_strength)
    doubts += detection_doubts(evidence.classes, int(evidence.groups.max()) + 1)
    finding = decide(
        detection.leak,
        overall["exposure"],
        classes,
        doubts,
        rules.exposure_bands,
        evidence.real_groups is not None,
    )
    paper_band = band(overall["wcal"].value, rules.paper_bands) if wcal else None
    if paper_band and paper_band != finding.verdict:
        finding.reasons.append(explain_band(finding.verdict, paper_band, overall["wcal"]))
    return {
        **vars(finding),
        **overall,
        "classes": classes,
        "leak_detected": detection.leak,
        "p_values": detection.p_values,
        "paper_band": paper_band,
        "wcal_is_partial": any(name not in losses for name in WCAL_LOSSES),
        "wcal_by_trial": wcal.by_trial.mean(1).tolist() if wcal else [],
        "blind_guess": None if attempt.same_meaning is None else guess_rate(attempt.same_meaning),
        "retention": attempt.retention,
    }
