"""The typed, versioned record of an audit. Every report is made from it. Fractions run from 0 to 1."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from leakgauge.errors import InputError

Verdict = Literal["high", "medium", "inconclusive", "low"]
Band = Literal["high", "medium", "low"]


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)


class Measure(Record):
    value: float
    low: float
    """The lower end of the 95% interval."""
    high: float
    """Its upper end."""
    floor: float
    """What the measure gives on evidence that carries no information."""
    ceiling: float | None
    """What the same judge gives on real held-out images."""


class Losses(Record):
    quality: Measure | None = None
    """How often the evaluation model gives a reconstruction its class."""
    feature: Measure | None = None
    """How often a reconstruction's caption points to its class."""
    label: Measure | None = None
    """How often the zero-shot judge gives a reconstruction its class."""
    stealing: Measure | None = None
    """Accuracy on private images of the evaluation model, fine-tuned on reconstructions."""
    stealing_alone: Measure | None = None
    """The same for a model that has seen only reconstructions. Not part of WCAL."""


class Reconstruction(Record):
    file: str
    """Relative to the result."""
    caption: str


class ClassResult(Record):
    index: int
    name: str | None
    inferred_labels: list[str]
    """An attacker's guesses, made without the class names, best first."""
    guessed: bool | None
    """Whether the first guess means the same as the name."""
    wcal: Measure | None = None
    exposure: Measure | None = None
    losses: Losses = Losses()
    leak_detected: bool = False
    p_value: float | None = None
    """Of this class alone, allowing for all the classes tested."""
    reconstructions: list[Reconstruction] = []
    private_images: list[str] = []
    """Copies of real training images, with `show_private_images` only."""


class Inversion(Record):
    verdict: Verdict
    reasons: list[str]
    advice: list[str]
    leak_detected: bool
    p_values: dict[str, float]
    """For each loss and for their sum (`combined`), allowing for all of them."""
    paper_band: Band | None
    wcal: Measure | None
    wcal_is_partial: bool
    wcal_by_trial: list[float]
    exposure: Measure | None
    """(WCAL − floor) / (ceiling − floor). The verdict rests on it."""
    losses: Losses
    blind_guess: Measure | None
    """The share of classes whose first inferred label is right."""
    retention: dict[str, float]
    """The share of reconstructions that keep their class under each transform the attack never used."""
    attack: str
    steps: int
    decoys: int
    """Other outputs or random directions that were attacked as controls."""
    evaluation_accuracy: float | None
    """On the held-out images that give the ceilings."""
    proxy_accuracy: float | None
    """On the same images."""
    classes: list[ClassResult]

    def worst_first(self) -> list[ClassResult]:
        def severity(entry: ClassResult) -> float:
            if entry.exposure:
                return entry.exposure.value
            return entry.wcal.value - entry.wcal.floor if entry.wcal else 0

        return sorted(self.classes, key=severity, reverse=True)


class TargetRecord(Record):
    name: str
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    access: Literal["weights"]
    train_accuracy: float | None
    test_accuracy: float | None
    arch: str
    arch_sha256: str | None
    revision: str | None
    outputs: int
    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]


class ImagesRecord(Record):
    sha256: str
    count: int


class DataRecord(Record):
    sets: dict[str, ImagesRecord]
    """`train` and `held_out`, and the parts of them that each step used."""
    unreadable: list[str]
    duplicates: int
    """Held-out images left out as exact copies of another image."""


class JudgeRecord(Record):
    name: str
    revision: str


class NotTested(Record):
    what: str
    reason: str


class EarlierAudit(Record):
    id: str
    created: datetime
    checkpoint: str
    sha256: str
    verdict: Verdict
    differs: list[str]
    """The parts of its set-up that are not this audit's."""
    measures: dict[str, Measure]
    """Its headline figures, where nothing differs."""


class Check(Record):
    name: str
    outcome: Literal["passed", "failed", "error"]
    message: str


class Gate(Record):
    passed: bool
    checks: list[Check]


class AuditResult(Record):
    schema_version: Literal[1] = 1
    id: str = Field(pattern=r"^[0-9a-f-]+$")
    name: str
    """The model's name in the history, which all its checkpoints share."""
    verdict: Verdict
    reasons: list[str]
    not_tested: list[NotTested]
    target: TargetRecord
    inversion: Inversion
    membership: None = None
    timings: dict[str, float]
    """Seconds that this run spent on each step."""
    cached: list[str]
    """The steps that came wholly from the store."""
    created: datetime
    data: DataRecord | None
    judges: dict[str, JudgeRecord]
    options: dict[str, Any]
    """Every option, the seed included."""
    environment: dict[str, str]
    """Library versions, the device and its precision."""
    earlier: list[EarlierAudit] = []
    """The latest audits under the same name, newest first."""
    gate: Gate | None = None

    def sections(self) -> dict[str, Inversion]:
        return {"inversion": self.inversion}

    def counted_sections(self) -> list[str]:
        """Those that the overall verdict rests on."""
        return [
            name
            for name in self.sections()
            if not (name == "inversion" and self.options["classes_are_public"])
        ]

    def measures(self, by_class: bool = False) -> dict[str, Measure]:
        """What was measured, by its path in the result."""
        inversion = self.inversion
        found = {"inversion.exposure": inversion.exposure, "inversion.wcal": inversion.wcal}
        found |= {f"inversion.losses.{name}": measure for name, measure in inversion.losses}
        if by_class:
            found |= {
                f"inversion.classes.{entry.index} ({entry.name})": entry.wcal for entry in inversion.classes
            }
        return {name: measure for name, measure in found.items() if measure}

    def headlines(self) -> dict[str, Measure]:
        """The first measure of each section."""
        firsts = {name.partition(".")[0]: (name, m) for name, m in reversed(self.measures().items())}
        return dict(reversed(firsts.values()))

    @classmethod
    def read(cls, path: str | Path) -> "AuditResult":
        try:
            return cls.parse(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error

    @classmethod
    def parse(cls, content: bytes, path: str) -> "AuditResult":
        try:
            return cls.model_validate_json(content)
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "the file"
            raise InputError(
                f"{path} is not a result that this leakgauge reads ({where}: {fault['msg']})."
            ) from None
