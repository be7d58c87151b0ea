"""A default membership audit beside its peers: `python benchmarks/membership_classifiers.py DATA OUT`.

The peer is the better of RMIA and LiRA, with two reference models that follow the target's exact recipe.
The Adversarial Robustness Toolbox (ART) is an outside baseline: install the `peers` extra for it.
"""

import argparse
import csv
import json
import random
import shutil
import time
from pathlib import Path

import leakgauge  # isort: skip (it sets what torch reads on import)
import numpy as np
import torch
from art.attacks.inference.membership_inference import MembershipInferenceBlackBox
from art.estimators.classification import PyTorchClassifier
from measuring import measure_command
from membership_targets import REPORTED, TUNING, Recipe, build, labels_of, normalisation, split, train
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms import v2

from leakgauge.attacks.membership.classifier import confidence, lira, rmia
from leakgauge.stats import roc

ATTACK_STEPS = ("score_images", "calibrate_scores", "read_weight_change")


def figures(scores: np.ndarray, is_member: np.ndarray) -> dict:
    auc, tpr = roc.figures(scores, is_member[:, None] * 1.0, ~is_member[:, None] * 1.0, [0.01])[:, 0]
    return {"auc": auc, "tpr": tpr, "roc": roc.curve(scores, is_member)}


def pixels_of(recipe: Recipe, files: list[Path]) -> torch.Tensor:
    view = v2.Compose([v2.Resize((recipe.size, recipe.size)), v2.PILToTensor()])
    images = torch.stack([view(Image.open(file).convert("RGB")) for file in files])
    return v2.Normalize(*normalisation(recipe))(images / 255)


@torch.no_grad()
def confidences(model: torch.nn.Module, pixels: torch.Tensor, labels: torch.Tensor) -> np.ndarray:
    return confidence(torch.cat([model(part) for part in pixels.split(64)]), labels.tolist())


def audit(recipe: Recipe, checkpoint: Path, sets: dict[str, list[Path]], folder: Path) -> dict:
    """As a user would run it, in a new store. The base is left for the audit to find."""
    for name in "data", "store":
        shutil.rmtree(folder / name, ignore_errors=True)
    for side, files in sets.items():
        for number, file in enumerate(files):
            (folder / "data" / side / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / "data" / side / file.parent.name / f"{number}{file.suffix}")
    mean, std = (",".join(map(str, values)) for values in normalisation(recipe))
    options = ["--arch", f"timm/{recipe.network.partition('.')[0]}", "--data", folder / "data"]
    options += ["--size", recipe.size, "--mean", mean, "--std", std, "--resize", "squash", "--crop-share", 1]
    options += ["--interpolation", "bilinear", "--no-bgr", "--only", "membership"]
    options += ["--base", "none"] if recipe.trained == "scratch" else []
    seconds, memory = measure_command(
        "audit", checkpoint, *options, "--store", folder / "store", "--out", folder
    )
    result = leakgauge.result.AuditResult.read(folder / "result.json")
    return {
        "base": result.target.base,
        "accuracy": result.target.test_accuracy,
        "best": result.membership.best,
        "control": result.membership.positive_control.model_dump(),
        "named": result.membership.exposure.exposed,
        "epsilon": result.membership.epsilon_lower_bound,
        "attacks": {name: attack.auc.value for name, attack in result.membership.attacks.items()},
        "seconds": sum(result.timings.get(step, 0) for step in ATTACK_STEPS),
        "whole_seconds": seconds,
        "gigabytes": memory,
    }


def peer(recipe: Recipe, target: torch.nn.Module, tested: list[Path], members: list[Path]) -> dict:
    """Each reference model trains on half of the tested images, and on all the target's other images."""
    started, labels, pixels = time.perf_counter(), labels_of(tested), pixels_of(recipe, tested)
    half = np.array(random.Random(0).sample(range(len(tested)), len(tested))) % 2 == 0
    inside, others = np.stack([half, ~half]), sorted(set(members) - set(tested))
    references = []
    for seed, own in enumerate(inside, 100):
        model = train(recipe, others + [file for file, is_in in zip(tested, own, strict=True) if is_in], seed)
        references.append(confidences(model, pixels, labels))
    own, theirs = confidences(target, pixels, labels), np.stack(references)
    is_member = np.isin(tested, members)
    # RMIA gets its best `a`, and the peer its best AUC and its best TPR, all in hindsight.
    tried = [lira(own, theirs, inside), *(rmia(own, theirs, inside, a / 10) for a in range(11))]
    found = [figures(scores, is_member) for scores in tried]
    best = max(found, key=lambda each: each["auc"])
    return best | {"tpr": max(each["tpr"] for each in found), "seconds": time.perf_counter() - started}


def toolbox(recipe: Recipe, target: torch.nn.Module, tested: list[Path], is_member: np.ndarray) -> dict:
    """ART's black-box attack learns from one half of the images and scores the other, in turn."""
    pixels, labels = pixels_of(recipe, tested).numpy(), labels_of(tested).numpy()
    model = PyTorchClassifier(target, torch.nn.CrossEntropyLoss(), pixels.shape[1:], int(labels.max()) + 1)
    scores, is_even = np.zeros(len(tested)), np.arange(len(tested)) % 2 == 0
    for known in is_even, ~is_even:
        attack, inside, outside = MembershipInferenceBlackBox(model), known & is_member, known & ~is_member
        attack.fit(pixels[inside], labels[inside], pixels[outside], labels[outside])
        scores[~known] = attack.infer(pixels[~known], labels[~known], probabilities=True)[:, 0]
    return figures(scores, is_member)


def measure(recipe: Recipe, data: Path, folder: Path) -> dict:
    members, held_out, _ = split(recipe, data)
    folder.mkdir(parents=True, exist_ok=True)
    if not (checkpoint := folder / "model.safetensors").exists():
        save_file(train(recipe, members, recipe.seed).state_dict(), checkpoint)
    sets = {"train": members, "test": held_out}
    found = {"leakgauge": audit(recipe, checkpoint, sets, folder)}
    with (folder / "scores.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["in_verdict"] == "yes" and not row["left_out"]]
    tested = [sets[Path(row["file"]).parts[0]][int(Path(row["file"]).stem)] for row in rows]
    is_member = np.array([row["set"] == "member" for row in rows])
    for name, column in ("leakgauge", found["leakgauge"]["best"]), ("loss", "loss"):
        scores = np.array([float(row[column]) for row in rows])
        found[name] = found.get(name, {}) | figures(scores, is_member)
    target = build(recipe, int(labels_of(members).max()) + 1)
    target = target.merge_and_unload() if recipe.trained == "lora" else target
    target.load_state_dict(load_file(checkpoint))
    found["peer"] = peer(recipe, target.eval(), tested, members)
    found["ART"] = toolbox(recipe, target, tested, is_member)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with stl10/ and cifar10/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--targets", nargs="+", choices=[*REPORTED, *TUNING], default=list(REPORTED))
    given = parser.parse_args()
    print("| Target | leakgauge | Peer | ART | Loss | Attacks' seconds | Peer's seconds | GB |")
    for name in given.targets:
        found = measure((REPORTED | TUNING)[name], given.data, given.out / name)
        (given.out / f"{name}.json").write_text(json.dumps(found))
        cells = [
            f"{found[who]['auc']:.2f}, {found[who]['tpr']:.1%}"
            for who in ("leakgauge", "peer", "ART", "loss")
        ]
        cells += [f"{found[who]['seconds']:.0f}" for who in ("leakgauge", "peer")]
        print(f"| {name} | {' | '.join(cells)} | {found['leakgauge']['gigabytes']:.1f} |", flush=True)


if __name__ == "__main__":
    main()
