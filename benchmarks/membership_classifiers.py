"""Membership inference on STL-10 classifiers: `python benchmarks/membership_classifiers.py DATA OUT`."""

import argparse
from pathlib import Path

import leakgauge  # isort: skip (it sets what torch reads on import)
import numpy as np

from leakgauge.config import AuditOptions
from leakgauge.errors import Problems
from leakgauge.flows.session import run_flow
from leakgauge.kinds import plan_audit
from leakgauge.stats.roc import Draws
from leakgauge.store import open_store
from leakgauge.tasks.step import Run

TWINS = {"overfitted": (30, 2), "stopped early": (5, None)}  # epochs, and reference models


def main(data: Path, out: Path, seed: int) -> None:
    shared = {"data": data / "stl10", "store": out / "store", "seed": seed}
    for name, (epochs, references) in TWINS.items():
        recipe = {"arch": "resnet18", "size": 32, "epochs": epochs, "batch_size": 128, "flip": False}
        model = leakgauge.train(**shared, **recipe, out=out / f"{epochs}-{seed}.safetensors")
        options = AuditOptions(
            **shared, model=model, only="membership", membership_images=3000, reference_models=references
        )
        report(name, plan_audit(options, None, Problems()))


def report(name: str, plan) -> None:
    run = Run(open_store(plan.inputs.options.store), plan.inputs.device)

    def steps():
        ready = plan.make_ready(run)
        return ready.record, plan.membership.run(run, ready.target)

    target, answer = run_flow("benchmark", name, run, steps)
    section, (heading, *rows) = answer.result, answer.scores
    accuracies = [target.train_accuracy, target.test_accuracy]
    print(f"\n{name}: accuracies {np.round(accuracies, 2)}, {section.verdict}, {section.left_out}")
    for attack, figures in [*section.attacks.items(), ("blind", section.blind)]:
        cells = (
            f"{m.value:.3f} ({m.low:.3f} to {m.high:.3f})"
            for m in (figures.auc, figures.tpr_at_5_fpr, figures.tpr_at_1_fpr)
        )
        print(f"| {attack} | {' | '.join(cells)} |", flush=True)
    if plan.references:
        rows = [row for row in rows if not row[2]]
        draws = Draws(np.array([row[1] == "member" for row in rows]))
        rmia, loss = (
            draws.bootstrap(np.array([row[heading.index(a)] for row in rows]))[2] for a in ("rmia", "loss")
        )
        low, high = np.quantile(rmia - loss, [0.025, 0.975])
        print(f"At 1% FPR, RMIA finds {rmia[0] / loss[0]:.1f} times as many: {low:+.3f} to {high:+.3f} more.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with stl10/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    main(options.data, options.out, options.seed)
