"""What a kind of model must provide to be audited."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from leakgauge.access import Access
from leakgauge.config.fields import Options
from leakgauge.data.image_sets import ImageSet
from leakgauge.errors import Problems
from leakgauge.models.checkpoints.source import Source
from leakgauge.planning.cost import Cost, describe_costs
from leakgauge.planning.inputs import AuditInputs
from leakgauge.result import DataRecord, TargetRecord
from leakgauge.sections.contract import Answer, Skipped
from leakgauge.tasks.step import Run


class Target(Protocol):
    """The model under audit. What else it can do is between its kind and that kind's sections."""

    @property
    def name(self) -> str: ...

    @property
    def sha256(self) -> str:
        """Its fingerprint in the result and the history."""

    @property
    def access(self) -> Access: ...


class Section[T](Protocol):
    """A section that has been planned and can run."""

    @property
    def judges(self) -> dict[str, Source]:
        """Every model that it uses apart from the target, by role."""

    def cost(self) -> Cost: ...

    def run(self, run: Run, target: T) -> Answer: ...


@dataclass(frozen=True)
class Ready[T: Target]:
    """A target that the sections can attack, and what the result says about it."""

    target: T
    details: dict[str, Any]  # the other fields of its `TargetRecord`, with at least `kind` and `arch`
    data: DataRecord | None
    not_tested: dict[str, str] = field(default_factory=dict)
    images: dict[str, ImageSet] = field(default_factory=dict)  # as in `Answer`

    @property
    def record(self) -> TargetRecord:
        target = self.target
        return TargetRecord(name=target.name, sha256=target.sha256, access=target.access, **self.details)


@dataclass(frozen=True)
class Plan[T: Target](ABC):
    """An audit whose inputs have all been checked. Each kind has a subclass."""

    inputs: AuditInputs
    target: T

    @abstractmethod
    def sections(self) -> dict[str, Section[T] | Skipped]:
        """By their field in the result, in the order in which they run."""

    @abstractmethod
    def make_ready(self, run: Run) -> Ready[T]:
        """The steps before any section, such as training the target or measuring its accuracy."""

    def own_cost(self) -> Cost:
        """That of `make_ready`."""
        return Cost()

    def seconds_per_pass(self) -> float | None:
        """For one image through the target, where that can be foretold."""
        return None

    def notes(self) -> list[str]:
        """Lines that the user should read before the wait."""
        return []

    def describe(self) -> str:
        costs = [section.cost() for section in self.sections().values() if not isinstance(section, Skipped)]
        work = describe_costs([self.own_cost(), *costs], self.seconds_per_pass(), self.inputs.device)
        return "\n".join([work, *self.notes()])


class Kind(NamedTuple):
    title: str  # with its article: "a classifier"
    recognises: Callable[[AuditInputs], bool]
    """By the model's files. Flags do not choose the kind."""
    plan: Callable[[AuditInputs, Problems], Plan[Any]]
    """Raises all the problems, its own and those that it was handed, as one `InputError`."""
    options: tuple[type[Options], ...] = ()  # the sets that it takes and some other kinds do not
