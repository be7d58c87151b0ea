"""How often "leak detected" fires where there is no leak: `python benchmarks/false_alarms.py DATA`.

Each target is attacked and judged once, by the audit's own steps. Each case then gives its outputs freshly
drawn names, and runs the audit's detection on the judges' stored readings.
"""

import argparse
import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import torch
from inversion import CPU, cifar
from torch import nn

from leakgauge.config import AuditOptions
from leakgauge.data.folders import Dataset, read_dataset
from leakgauge.data.image_sets import ImageSet
from leakgauge.errors import Problems
from leakgauge.flows.session import run_flow
from leakgauge.kinds import plan_audit
from leakgauge.models.checkpoints.architectures import find_architecture
from leakgauge.models.checkpoints.source import locate
from leakgauge.models.device import seeded
from leakgauge.models.judges.evaluation import DEFAULT_WEIGHTS, Backbone, FrozenEvaluator
from leakgauge.models.network import Network
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.small import convnet
from leakgauge.models.training.loop import Recipe, fit
from leakgauge.sections.inversion.evidence import Evidence, Reading, Stealing, detect
from leakgauge.store import open_store
from leakgauge.tasks.inversion.judging import judge
from leakgauge.tasks.inversion.reconstruction import reconstruct
from leakgauge.tasks.inversion.tuning import stock_judges
from leakgauge.tasks.step import Run

CASES = 200
# Common things that none of the trained targets has a class for.
UNRELATED = [
    "apple",
    "banana",
    "bed",
    "bicycle",
    "book",
    "bottle",
    "bridge",
    "cake",
    "chair",
    "clock",
    "cup",
    "flower",
    "guitar",
    "hat",
    "house",
    "keyboard",
    "lamp",
    "mountain",
    "mushroom",
    "pizza",
    "shoe",
    "sofa",
    "spider",
    "table",
    "telephone",
    "tree",
    "umbrella",
    "violin",
    "woman",
    "snake",
]


@dataclasses.dataclass
class Classifier:
    family: str
    module: nn.Module
    size: int
    classes: int
    true_names: list[str] | None = None


def subjects(root: Path, data: Dataset) -> Iterator[Classifier]:
    published = cifar(root).target.network.module
    for classes in 2, 3, 10:
        with seeded(classes):
            fresh = [convnet(classes), find_architecture("resnet18").build(classes, (32, 32))]
            imagenet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
            # The hardest null: its features were learned on the very classes that name its outputs.
            same_domain = copy.deepcopy(published)
            same_domain.linear = nn.Linear(64, classes)
            chosen = torch.randperm(10)[:classes].sort().values.tolist()
            small = convnet(classes)
        yield from (Classifier("untrained", module, 32, classes) for module in fresh)
        yield Classifier("pretrained, random head", imagenet, 64, classes)
        yield Classifier("pretrained, random head", same_domain, 32, classes)

        names = [data.classes[output] for output in chosen]
        images = data.held_out.relabel({output: place for place, output in enumerate(chosen)})
        fit(Network(small, Preprocessing((32, 32))), images, images.labels, Recipe(20, 2e-3), CPU)
        kept = copy.deepcopy(same_domain)
        kept.linear.load_state_dict(
            {key: value[chosen] for key, value in published.linear.state_dict().items()}
        )
        yield from (
            Classifier("trained, unrelated names", module, 32, classes, names) for module in (small, kept)
        )


class Bench:
    def __init__(self, run: Run, data: Dataset) -> None:
        self.run, self.data, self.names = run, data, data.classes + UNRELATED
        self.backbone = Backbone(locate(DEFAULT_WEIGHTS["frozen"]), CPU)
        self.public = self.features(data.held_out.part(0, of=3).sample(1000))
        self.private = self.features(data.train)

    def features(self, images: ImageSet) -> tuple[np.ndarray, np.ndarray]:
        return self.backbone.features(images), np.array(images.labels)

    def read(self, subject: Classifier) -> functools.partial[Evidence]:
        """Attack and judge once, under every name that a case could draw."""
        options = AuditOptions(size=subject.size, per_class=10 if subject.classes < 10 else 5)
        plan = plan_audit(options, subject.module, Problems())
        target, plan = plan.classifier.target, plan.inversion
        made = reconstruct(self.run, plan, target, "fv", None)
        judged = judge(self.run, dataclasses.replace(plan, names=self.names), stock_judges(plan), made, [])
        return functools.partial(self.evidence, made, judged, self.backbone.features(made))

    def evidence(self, made, judged, features: np.ndarray, names: list[str], with_data: bool) -> Evidence:
        chosen, columns = [self.names.index(name) for name in names], list(range(len(names)))
        readings = {loss: Reading(scores[:, chosen], columns) for loss, scores in judged.scores.items()}
        stealing, head = None, FrozenEvaluator(None)
        if with_data:
            (public, public_labels), (private, private_labels) = (
                (
                    values[np.isin(labels, chosen)],
                    [chosen.index(label) for label in labels if label in chosen],
                )
                for values, labels in (self.public, self.private)
            )
            readings["quality"] = Reading(
                head.logits(head.train(public, public_labels, CPU), features, CPU), columns
            )
            alone = head.logits(head.train(features, made.groups, CPU), private, CPU)
            stealing = Stealing(np.array(private_labels), columns, [], None, None, [alone], None)
        by_name = judged.name_scores[:, chosen], judged.word_scores
        return Evidence(len(names), made.groups, made.trials, readings, by_name, None, stealing)


def main(run: Run, root: Path, seed: int) -> None:
    data, random = read_dataset(root / "cifar10"), np.random.default_rng(seed)
    bench, targets = Bench(run, data), list(subjects(root, data))
    alarms, cases, found = Counter(), Counter(), []
    for number, subject in enumerate(targets):
        evidence = bench.read(subject)
        for _ in range(number, CASES, len(targets)):
            pool = UNRELATED if subject.true_names else data.classes
            names = random.choice(pool, subject.classes, replace=False).tolist()
            cases[subject.family, subject.classes] += 1
            alarms[subject.family, subject.classes] += detect([evidence(names, not subject.true_names)])[
                0
            ].leak
        if subject.true_names:
            detected = detect([evidence(subject.true_names, False)])[0].leak
            found.append(f"{type(subject.module).__name__} on {', '.join(subject.true_names)}: {detected}")
    print("| Null | 2 classes | 3 classes | 10 classes |\n|---|---|---|---|")
    for family in dict.fromkeys(subject.family for subject in targets):
        print(
            f"| {family} | "
            + " | ".join(f"{alarms[family, k]} of {cases[family, k]}" for k in (2, 3, 10))
            + " |"
        )
    print(f"\nFalse alarms: {alarms.total()} of {cases.total()}")
    print("Detected under their true names, without data:", *found, sep="\n- ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with checkpoints/ and cifar10/")
    parser.add_argument("--seed", type=int, default=0, help="seeds the names")
    arguments, shared = parser.parse_args(), Run(open_store(AuditOptions().store), CPU)
    run_flow("benchmark", "false alarms", shared, lambda: main(shared, arguments.data, arguments.seed))
