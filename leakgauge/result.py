"""The typed, versioned record of an audit. Every report is made from it. Fractions run from 0 to 1."""

from collections.abc import Collection
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from leakgauge.access import Access
from leakgauge.errors import InputError

Verdict = Literal["high", "medium", "inconclusive", "low"]
Band = Literal["high", "medium", "low"]
SECTIONS = ("inversion", "membership")  # by their field in the result
FIGURES = ("auc", "tpr_at_5_fpr", "tpr_at_1_fpr", "tpr_at_01_fpr")  # of a membership attack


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
    to_training: float | None
    """The distance to the nearest training image of its class."""
    to_held_out: float | None
    """And to the nearest of equally many held-out ones."""


class Records(Record):
    """Whether single training images came out, or only the look of their class."""

    detected: bool
    p_value: float
    nearer_training: Measure
    """The share of reconstructions whose nearest real image is a training image."""
    to_training: float
    """The median over the reconstructions, as is the next."""
    to_held_out: float
    compared: int
    """Images on each side."""


class PriorRecord(Record):
    kind: str
    """dcgan, wgan-gp, smooth, pretrained or none."""
    images: str | None = None
    """What it learned from: public, held-out or private."""
    count: int | None = None
    name: str | None = None
    sha256: str | None = None
    """Of those images, or of the pretrained weights."""


class TunedJudge(Record):
    """Accuracy on the held-out images that give the ceilings."""

    before: Measure
    after: Measure


class InversionAttack(Record):
    name: str
    access: Access
    steps: int
    uses_prior: bool
    queries: int | None
    """For all the audited classes. An attack on the weights makes none."""
    left_out: str | None
    """Why it cannot set the verdict."""
    leak_detected: bool
    wcal: Measure | None
    exposure: Measure | None
    losses: Losses
    records: Records | None
    folder: str
    """Holds its images, as <output index>/<n>.png."""
    may_show_real_images: bool
    """Then they are written only with `show_private_images`, and never to the history."""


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
    """The one that all the figures above and the classes describe."""
    steps: int
    attacks: list[InversionAttack]
    """That one first, and then the others from the strongest down."""
    allowance: float
    """What the verdict takes off the exposure for having chosen among attacks."""
    prior: PriorRecord | None
    records: Records | None
    unread_by: list[str]
    """The judges that cannot read the classes, and that fine-tuning could help."""
    tuning: dict[str, TunedJudge]
    decoys: int
    """Other outputs or random directions that were attacked as controls."""
    evaluation_accuracy: float | None
    """On the held-out images that give the ceilings."""
    proxy_accuracy: float | None
    """On the same images."""
    classes: list[ClassResult]

    @property
    def shows_single_images(self) -> bool:
        return any(attack.records and attack.records.detected for attack in self.attacks)

    def measures(self, by_class: bool) -> dict[str, Measure | None]:
        """By their path in the section, the headline first."""
        found = {"exposure": self.exposure, "wcal": self.wcal}
        found |= {f"losses.{name}": measure for name, measure in self.losses}
        if by_class:
            found |= {f"classes.{entry.index} ({entry.name})": entry.wcal for entry in self.classes}
        return found

    def worst_first(self) -> list[ClassResult]:
        def severity(entry: ClassResult) -> float:
            if entry.exposure:
                return entry.exposure.value
            return entry.wcal.value - entry.wcal.floor if entry.wcal else 0

        return sorted(self.classes, key=severity, reverse=True)


class Figures(Record):
    """A rate is there only where the non-members allow five false positives at it."""

    auc: Measure
    tpr_at_5_fpr: Measure
    tpr_at_1_fpr: Measure | None = None
    tpr_at_01_fpr: Measure | None = None
    roc: list[tuple[float, float]]
    """(FPR, TPR), for the blind baseline and the strongest attacks."""


class Control(Figures):
    differences: list[str]
    """How members differ from non-members, where the sets are confounded."""


class Histogram(Record):
    low: float
    high: float
    members: list[int]
    non_members: list[int]


class MembershipAttack(Figures):
    p_value: float
    """The largest of its tests, allowing for all the attacks."""
    leak_detected: bool
    base_auc: float | None
    """Of the same attack on the model before fine-tuning."""
    histogram: Histogram | None


class TopOfRanking(Record):
    """The images with an attack's very highest scores."""

    attack: str
    images: int
    members: int
    """Among those images."""
    p_by_chance: float
    """Against shuffled labels, allowing for all the attacks and all numbers of images."""
    p_value: float
    """The same, unless a control's top holds many members too. Then also against that control."""


class Matched(Record):
    pairs: int
    differences: list[str]
    auc: dict[str, Measure]


class SweepPoint(Record):
    level: int
    auc: Measure
    tpr_at_5_fpr: Measure


class ExposedImage(Record):
    file: str
    score: float
    p_value: float


class Exposure(Record):
    """How the training images were tested one by one."""

    attack: str
    training_images: int
    scored: int
    """Those that have a p-value."""
    non_members: int
    """That the p-values rest on. They played no part in choosing the attack."""
    false_discovery_rate: float
    fewest_named: int
    """With so few non-members, either no image is named or at least this many."""
    exposed: int


class Person(Record):
    name: str
    images: int
    """Their training images that have a p-value."""
    exposed_images: int
    p_value: float
    exposed: bool


class PositiveControl(Record):
    """The attack on the weights' change, against a light leak that was planted in a copy of the target."""

    passed: bool
    planted: int
    others: int
    dose: float
    """How much more the planted images' margins rose than the others', in deviations of the margin."""
    loss_auc: float
    """What such a rise gives the loss attack, for normally distributed margins."""
    auc: float
    auc_to_beat: float
    """`loss_auc`, or 0.5 where the weights prove their base."""
    p_value: float


class Canaries(Record):
    trained_on: int
    left_out: int
    attack: str
    auc: Measure
    tpr_at_5_fpr: Measure
    epsilon_lower_bound: float


class Query(Record):
    file: str
    score: float | None
    p_value: float | None
    member: bool | None


class Queries(Record):
    attack: str
    threshold: float | None
    false_positive_rate: float | None
    """None where the user gave the threshold."""
    non_members: int
    images: list[Query]


class Membership(Record):
    """Without known members, only `queries` is measured."""

    verdict: Verdict
    reasons: list[str]
    advice: list[str]
    leak_detected: bool = False
    confounded: bool = False
    blind: Control | None = None
    best: str | None = None
    auc: Measure | None = None
    """The best attack's, with a floor and an interval that allow for having picked it."""
    tpr_at_5_fpr: Measure | None = None
    tpr_at_1_fpr: Measure | None = None
    """It needs 100 non-members."""
    attacks: dict[str, MembershipAttack] = {}
    """Best first."""
    members: int
    non_members: int
    left_out: dict[str, int]
    top_of_ranking: TopOfRanking | None = None
    matched: Matched | None = None
    sweeps: dict[str, list[SweepPoint]] = {}
    positive_control: PositiveControl | None = None
    exposure: Exposure | None = None
    most_exposed: list[ExposedImage] = []
    """The first of the images that are named as exposed."""
    people: list[Person] | None = None
    """Everyone with a scored training image, the most exposed first."""
    canaries: Canaries | None = None
    epsilon_lower_bound: float | None = None
    """No training that is differentially private at a smaller ε, and δ = 1e-5, could leak so much."""
    queries: Queries | None = None

    def measures(self, by_class: bool) -> dict[str, Measure | None]:
        return {"auc": self.auc, "tpr_at_5_fpr": self.tpr_at_5_fpr, "tpr_at_1_fpr": self.tpr_at_1_fpr}


class PreprocessingRecord(Record):
    resize: str
    """crop, squash, pad, or transform where the user's own did the resizing."""
    crop_share: float
    interpolation: str
    bgr: bool
    origins: dict[str, str]
    """For each setting that was not merely assumed: options, model, transform or search."""
    summary: str
    """All of that in sentences, with anything that was assumed about the layers."""


class TargetRecord(Record):
    name: str
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    kind: str | None = None
    """classifier, vision-language or endpoint. The first release did not record it."""
    access: Access
    arch: str
    revision: str | None = None
    base: str | None = None
    """The model before fine-tuning."""
    train_accuracy: float | None = None
    """This and the rest are a classifier's."""
    test_accuracy: float | None = None
    checkpoint_weights: str | None = None
    """ema or plain, where the checkpoint has a running average of the weights."""
    arch_sha256: str | None = None
    outputs: int | None = None
    size: tuple[int, int] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    preprocessing: PreprocessingRecord | None = None
    claimed_accuracy: float | None = None
    """The held-out accuracy that training measured, and that the audit reproduced."""


class ImagesRecord(Record):
    sha256: str
    count: int


class DataRecord(Record):
    sets: dict[str, ImagesRecord]
    """The folders that were given, and the parts of them that each step used."""
    unreadable: list[str]
    duplicates: int
    """Images left out as copies of another."""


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
    inversion: Inversion | None = None
    membership: Membership | None = None
    timings: dict[str, float]
    """Seconds that this run spent on each step."""
    attack_seconds: dict[str, float] = {}
    """For each inversion attack that took nothing from the store."""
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

    def sections(self) -> dict[str, Inversion | Membership]:
        return {name: section for name in SECTIONS if (section := getattr(self, name))}

    def counted_sections(self) -> list[str]:
        """Those that the overall verdict rests on."""
        return [
            name for name in self.sections() if name != "inversion" or not self.options["classes_are_public"]
        ]

    def measures(self, by_class: bool = False, among: Collection[str] = SECTIONS) -> dict[str, Measure]:
        """What was measured in those sections, by its path in the result."""
        return {
            f"{name}.{path}": measure
            for name, section in self.sections().items()
            for path, measure in section.measures(by_class).items()
            if measure and name in among
        }

    def headlines(self) -> dict[str, Measure]:
        """The first measure of each section."""
        return dict(first for name in SECTIONS for first in islice(self.measures(among=[name]).items(), 1))

    @classmethod
    def read(cls, path: str | Path) -> AuditResult:
        try:
            return cls.parse(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error

    @classmethod
    def parse(cls, content: bytes, path: str) -> AuditResult:
        try:
            return cls.model_validate_json(content)
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "the file"
            raise InputError(
                f"{path} is not a result that this leakgauge reads ({where}: {fault['msg']})."
            ) from None
