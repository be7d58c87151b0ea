"""Turns the evidence into the measures, detections and verdict of the inversion section."""

from dataclasses import dataclass, field

from leakgauge.access import Access
from leakgauge.comparison import SEVERITY
from leakgauge.config.sections import InversionOptions
from leakgauge.result import (
    ClassResult,
    Inversion,
    InversionAttack,
    Losses,
    Measure,
    PriorRecord,
    Reconstruction,
    Records,
    TunedJudge,
)
from leakgauge.sections.inversion import choice
from leakgauge.sections.inversion.detection import Detection
from leakgauge.sections.inversion.evidence import Evidence, detect
from leakgauge.sections.inversion.guessing import guess_rate
from leakgauge.sections.inversion.losses import WCAL_LOSSES, composite, measure_losses
from leakgauge.sections.inversion.verdict import (
    attack_doubts,
    band,
    detection_doubts,
    explain_band,
    inversion_finding,
    judge_doubts,
    without_an_attack,
)
from leakgauge.stats.arrays import Floats
from leakgauge.stats.rule import Doubt, Finding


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
    knowledge: choice.PriorKnowledge = "plain"
    records: Records | None = None
    # The rest is only reported.
    steps: int = 1
    access: Access = "weights"
    uses_prior: bool = False
    queries: int | None = None
    reconstructions: dict[int, list[Reconstruction]] = field(default_factory=dict)  # by output
    evaluation_accuracy: float | None = None
    proxy_accuracy: float | None = None
    tuning: dict[str, TunedJudge] = field(default_factory=dict)


class _Scored:
    """An attempt with its measures. A `place` picks one of the audited classes."""

    def __init__(self, attempt: Attempt, detection: Detection, options: InversionOptions) -> None:
        self.attempt, self.detection = attempt, detection
        self.rates = measure_losses(attempt.evidence)
        self.composite = composite(self.rates, options.weights)
        self.doubts = attack_doubts(attempt.retention, attempt.weakness)
        self.classes = [self._class_result(place) for place in range(len(attempt.outputs))]

    def losses(self, place: int | None = None) -> Losses:
        return Losses(**{name: rates.measure(place) for name, rates in self.rates.items()})

    def wcal(self, place: int | None = None) -> Measure | None:
        return self.composite.measure(place) if self.composite else None

    def exposure(self, place: int | None = None) -> Measure | None:
        return self.composite.exposure(place) if self.composite else None

    @property
    def strength(self) -> float:
        measure = self.exposure() or self.wcal()
        return measure.value if measure else 0

    @property
    def resembles_training_images(self) -> bool:
        return bool(self.attempt.records and self.attempt.records.detected)

    def _class_result(self, place: int) -> ClassResult:
        attempt, tested = self.attempt, bool(self.detection.classes)
        return ClassResult(
            index=attempt.outputs[place],
            name=attempt.names[place] if attempt.names else None,
            inferred_labels=attempt.guesses[place],
            guessed=None if attempt.same_meaning is None else bool(attempt.same_meaning[place, place]),
            leak_detected=tested and self.detection.classes[place],
            p_value=self.detection.class_p_values[place] if tested else None,
            losses=self.losses(place),
            wcal=self.wcal(place),
            exposure=self.exposure(place),
            reconstructions=attempt.reconstructions.get(attempt.outputs[place], []),
        )

    def summary(self, objection: str | None, decides: bool) -> InversionAttack:
        attempt = self.attempt
        return InversionAttack(
            name=attempt.attack,
            access=attempt.access,
            steps=attempt.steps,
            uses_prior=attempt.uses_prior,
            queries=attempt.queries,
            left_out=objection,
            leak_detected=self.detection.leak,
            wcal=self.wcal(),
            exposure=self.exposure(),
            losses=self.losses(),
            records=attempt.records,
            folder="reconstructions" if decides else f"attacks/{attempt.attack}",
            may_show_real_images=attempt.knowledge in ("control", "private"),
        )


def score_inversion(
    attempts: list[Attempt],
    options: InversionOptions,
    blind_spots: list[Doubt],
    prior: PriorRecord | None = None,
) -> Inversion:
    """The section's figures are those of the attack that decides. `blind_spots` hold for every attack."""
    attacks = _score_together([each for each in attempts if each.knowledge != "control"], options)
    controls = _score_together([each for each in attempts if each.knowledge == "control"], options)
    control = controls[0] if controls else None
    objections = {
        each: choice.objection(
            each.attempt.knowledge,
            each.composite,
            control.composite if control else None,
            bool(control and control.detection.leak),
        )
        for each in attacks + controls
    }
    admitted = [each for each in attacks if not objections[each]]
    allowance = choice.allowance([each.composite for each in admitted if each.composite])

    # Only a prior that saw the training images can explain a likeness to single ones.
    resembling = [each for each in attacks if each.resembles_training_images]
    shows_single_images = any(each.attempt.knowledge != "private" for each in resembling)
    if resembling and not shows_single_images:
        reason = "With a prior that saw the training images, the reconstructions resemble single ones."
        blind_spots = [*blind_spots, Doubt(reason, "Audit again without --private-prior.")]

    if admitted:
        findings = {
            each: _finding(each, admitted, allowance, shows_single_images, blind_spots, options)
            for each in admitted
        }
        best = max(admitted, key=lambda each: (SEVERITY[findings[each].verdict], each.strength))
        finding = findings[best]
    else:
        best = max(attacks or controls, key=lambda each: each.strength)
        doubts = judge_doubts(best.rates, best.attempt.names)[1] + blind_spots
        finding = without_an_attack(
            best.attempt.attack, objections[best], best.exposure(), doubts, shows_single_images
        )

    attempt, wcal, reasons = best.attempt, best.wcal(), list(finding.reasons)
    paper_band = band(wcal.value, options.paper_bands) if wcal else None
    if wcal and paper_band and paper_band != finding.verdict:
        reasons.append(explain_band(finding.verdict, paper_band, wcal))
    ranked = sorted(attacks + controls, key=lambda each: (each is not best, -each.strength))
    return Inversion(
        verdict=finding.verdict,
        reasons=reasons,
        advice=finding.advice,
        leak_detected=finding.verdict in ("high", "medium"),
        p_values=best.detection.p_values,
        paper_band=paper_band,
        wcal=wcal,
        wcal_is_partial=any(name not in best.rates for name in WCAL_LOSSES),
        wcal_by_trial=best.composite.by_trial.mean(1).tolist() if best.composite else [],
        exposure=best.exposure(),
        losses=best.losses(),
        blind_guess=None if attempt.same_meaning is None else guess_rate(attempt.same_meaning),
        retention=attempt.retention,
        attack=attempt.attack,
        steps=attempt.steps,
        attacks=[each.summary(objections[each], decides=each is best) for each in ranked],
        allowance=allowance,
        prior=prior,
        records=attempt.records,
        unread_by=judge_doubts(best.rates, attempt.names)[0],
        tuning=attempt.tuning,
        decoys=int(attempt.evidence.groups.max()) + 1 - attempt.evidence.classes,
        evaluation_accuracy=attempt.evaluation_accuracy,
        proxy_accuracy=attempt.proxy_accuracy,
        classes=best.classes,
    )


def _score_together(attempts: list[Attempt], options: InversionOptions) -> list[_Scored]:
    """Each one's detection allows for the others having been tried too."""
    detections = detect([attempt.evidence for attempt in attempts])
    return [
        _Scored(attempt, detection, options) for attempt, detection in zip(attempts, detections, strict=True)
    ]


def _finding(
    own: _Scored,
    admitted: list[_Scored],
    allowance: float,
    shows_single_images: bool,
    blind_spots: list[Doubt],
    options: InversionOptions,
) -> Finding:
    evidence = own.attempt.evidence
    about_judges = judge_doubts(own.rates, own.attempt.names)[1]
    doubts = list(about_judges)
    # One sound attack is enough to have seen a leak, so the faults of the others raise no doubt.
    if all(each.doubts for each in admitted):
        doubts += own.doubts
    doubts += detection_doubts(evidence.classes, int(evidence.groups.max()) + 1) + blind_spots
    finding = inversion_finding(
        own.detection.leak,
        own.exposure(),
        own.classes,
        doubts,
        options.exposure_bands,
        has_ceilings=evidence.real_groups is not None,
        allowance=allowance,
        shows_single_images=shows_single_images,
    )
    if finding.verdict == "high":  # exposure is measured against what these judges see
        finding.reasons.extend(doubt.reason for doubt in about_judges)
    if len(admitted) > 1:
        said = f"The strongest of {len(admitted)} attacks was {own.attempt.attack}"
        if allowance >= 0.005:
            said += f"; the verdict takes {allowance:.0%} off for that choice"
        finding.reasons.insert(1, f"{said}.")
    return finding
