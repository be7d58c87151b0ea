"""Checks the inputs of a classifier's audit, and says what it will run."""

from dataclasses import dataclass, replace

from leakgauge.config.kinds import ClassifierOptions
from leakgauge.config.sections import InversionOptions
from leakgauge.errors import Problems
from leakgauge.kinds.classifier.finding import find_classifier
from leakgauge.kinds.classifier.fit import check_fit
from leakgauge.kinds.classifier.membership import insists_on_membership, plan_membership
from leakgauge.kinds.classifier.records import ready_classifier
from leakgauge.kinds.contract import Kind, Plan, Ready, Section
from leakgauge.models.checkpoints.bases import Base
from leakgauge.models.target import Target
from leakgauge.planning.classifier import Classifier
from leakgauge.planning.cost import BACKWARD, Cost, time_one_pass
from leakgauge.planning.inputs import AuditInputs
from leakgauge.planning.training import Training
from leakgauge.progress import console
from leakgauge.result import TargetRecord
from leakgauge.sections.contract import LEFT_OUT, Skipped
from leakgauge.sections.inversion.plan import InversionPlan, check_early, plan_inversion, read_lists
from leakgauge.sections.membership.cohort import choose_families
from leakgauge.store.checkpoints import is_kept, keep
from leakgauge.tasks.accuracy import MAX_ACCURACY_IMAGES, accuracy, check_claim
from leakgauge.tasks.inversion.section import InversionSection
from leakgauge.tasks.membership.section import MembershipSection
from leakgauge.tasks.step import Run
from leakgauge.tasks.training import trained_target


@dataclass(frozen=True)
class ClassifierPlan(Plan[Target]):
    classifier: Classifier  # its target is untrained, while it has a `training` to run
    inversion: InversionPlan | None
    membership: MembershipSection[Target] | Skipped
    references: list[Training]
    base: Base | None

    def sections(self) -> dict[str, Section[Target] | Skipped]:
        inversion = InversionSection(self.inversion) if self.inversion else LEFT_OUT
        return {"inversion": inversion, "membership": self.membership}

    def make_ready(self, run: Run) -> Ready[Target]:
        classifier, target, store = self.classifier, self.target, run.store.place
        if (file := self.inputs.checkpoint) and not is_kept(store, target.sha256):
            run.task("keep_checkpoint", lambda: keep(store, file))
        if classifier.training:
            target = replace(trained_target(run, classifier.training)[0], access=target.access)
            if classifier.names and not self.inputs.options.allow_chance:
                check_fit(target, classifier.train, classifier.names, run.device)
        if self.base:
            target = replace(target, base=self.base.name)
        claim = classifier.claim
        on_held_out = check_claim(run, target, claim) if claim else accuracy(run, target, classifier.held_out)
        ready = ready_classifier(target, classifier, accuracy(run, target, classifier.train), on_held_out)
        if classifier.train:
            console.print(_describe_accuracy(ready.record), soft_wrap=True)
        return ready

    def own_cost(self) -> Cost:
        classifier = self.classifier
        sides = classifier.train, classifier.held_out
        cost = Cost(passes=sum(min(len(side), MAX_ACCURACY_IMAGES) for side in sides))
        for job in filter(None, [classifier.training, *self.references]):
            cost.passes += BACKWARD * job.recipe.epochs * len(job.images)
        if training := classifier.training:
            cost.steps.append(f"train for {training.recipe.epochs} epochs on {len(training.images):,} images")
        return cost

    def seconds_per_pass(self) -> float:
        return time_one_pass(self.target, self.inputs.device)

    def notes(self) -> list[str]:
        target, data = self.target, self.classifier.data
        lines = [f"Input: {target.preprocessing.describe()}. {target.preprocessing.describe_origins()}"]
        lines += target.assumed
        if self.base:
            lines.append(f"Base: {self.base.name.partition('@')[0]}.")
        if isinstance(self.membership, MembershipSection) and (doubts := self.membership.cohort.doubts):
            lines.append("Membership cannot come out as low risk.")
            lines += [f"{doubt.reason} {doubt.advice}" for doubt in doubts]
        lines += [f"Passed over: {reason}" for reason in (data.passed_over if data else [])]
        return lines


def _describe_accuracy(target: TargetRecord) -> str:
    said = f"Accuracy: {target.train_accuracy:.1%} on training images"
    if target.test_accuracy is not None:
        said += f", {target.test_accuracy:.1%} on held-out ones"
    if target.claimed_accuracy is not None:
        said += f", where training measured {target.claimed_accuracy:.1%}"
    return f"{said}."


def plan_classifier(inputs: AuditInputs, problems: Problems) -> ClassifierPlan:
    options = inputs.options
    families = problems.attempt(choose_families, options, "classifier") or ()
    if (insists_on_membership(options, families) or options.sweep) and not options.data:
        problems.add("Membership inference on a classifier needs --data, with train/ and test/ folders.")
    labels = problems.attempt(read_lists, "labels", options.labels)
    choices = None if options.leaves_out("inversion") else check_early(options, problems)

    classifier = find_classifier(inputs, labels, problems)
    if options.base and classifier.target.access != "weights" and not classifier.target.base:
        problems.add("--base is compared with the model's weights, and this audit has no access to them.")
    if options.canaries and not options.train:
        problems.add("--canaries are planted in training. Pass it to `leakgauge train`, or add --train.")
    inversion = plan_inversion(options, choices, classifier, problems) if choices else None
    if problems.found:
        raise problems.error()

    membership, references, base = plan_membership(inputs, classifier)
    return ClassifierPlan(
        inputs, classifier.target, classifier, inversion, membership, list(references), base
    )


def _recognises(inputs: AuditInputs) -> bool:
    """Anything that Python passes, any single file, and the classifiers of timm and transformers."""
    is_timm, classes = "pretrained_cfg" in inputs.config, str(inputs.config.get("architectures"))
    return inputs.live is not None or bool(inputs.checkpoint) or is_timm or "ImageClassification" in classes


CLASSIFIER = Kind("a classifier", _recognises, plan_classifier, (ClassifierOptions, InversionOptions))
