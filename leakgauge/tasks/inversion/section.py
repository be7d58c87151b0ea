"""The order of the steps of model inversion."""

from dataclasses import dataclass

from leakgauge.attacks import CONTROL
from leakgauge.data.image_sets import ImageSet
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.target import Target
from leakgauge.planning.cost import Cost
from leakgauge.sections.contract import Answer
from leakgauge.sections.inversion.attempts import score
from leakgauge.sections.inversion.cost import inversion_cost
from leakgauge.sections.inversion.not_tested import not_tested
from leakgauge.sections.inversion.outcomes import Outcome
from leakgauge.sections.inversion.plan import InversionPlan
from leakgauge.tasks.inversion.evaluation import evaluate_and_steal
from leakgauge.tasks.inversion.judging import judge
from leakgauge.tasks.inversion.nearness import measure_nearness
from leakgauge.tasks.inversion.prior import ready_generator
from leakgauge.tasks.inversion.reconstruction import BATCH, reconstruct
from leakgauge.tasks.inversion.tuning import ready_judges
from leakgauge.tasks.step import Run


@dataclass(frozen=True)
class InversionSection:
    plan: InversionPlan

    @property
    def judges(self) -> dict[str, Source]:
        return self.plan.judges

    def cost(self) -> Cost:
        return inversion_cost(self.plan)

    def run(self, run: Run, target: Target) -> Answer:
        plan, real = self.plan, self.plan.real_images
        gan, judges = ready_generator(run, plan.prior), ready_judges(run, plan)
        made = {attack: reconstruct(run, plan, target, attack, gan) for attack in plan.attacks}
        rebuilt = [attack for attack in made if attack != CONTROL and plan.covered]
        outcomes = {
            attack: Outcome(
                images,
                judge(run, plan, judges, images, real.ceiling.batches(BATCH)),
                evaluate_and_steal(run, plan, images, real) if plan.covered else None,
                measure_nearness(run, plan, images, len(rebuilt)) if attack in rebuilt else None,
            )
            for attack, images in made.items()
        }
        # Never cached: it is cheap, and a stored verdict could outlive the rule that gave it.
        result = run.task("score", lambda: score(plan, real.ceiling, outcomes))
        shows_private = plan.options.show_private_images and not plan.options.redact
        return Answer(
            result,
            not_tested(plan, result),
            self._images_used(),
            reconstructions=made,
            private=plan.train if shows_private else None,
        )

    def _images_used(self) -> dict[str, ImageSet]:
        plan = self.plan
        sets = dict(vars(plan.real_images)) if plan.covered else {}
        if plan.prior and plan.prior.public:
            sets["public"] = plan.prior.public
        if plan.tuning_images:
            sets["tuning"] = plan.tuning_images
        return sets
