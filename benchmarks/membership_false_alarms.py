"""False alarms of membership: `python benchmarks/membership_false_alarms.py DATA OUT`.

It reads the targets and stores that membership_classifiers.py left in OUT. No image here was trained on, so
every detection is false.
"""

import argparse
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import leakgauge  # isort: skip (it sets what torch reads on import)
import numpy as np
from membership_targets import REPORTED, split
from PIL import Image
from threadpoolctl import threadpool_limits

from leakgauge.result import AuditResult
from leakgauge.sections.membership.sample import Sample
from leakgauge.sections.membership.scoring import measure_attacks
from leakgauge.stats.false_alarms import BESIDE_INVERSION
from leakgauge.tasks.membership import section

SHIFTED_IMAGES = 150  # in each set


def options_of(folder: Path) -> dict:
    return AuditResult.read(folder / "result.json").options | {"out": folder / "again"}


def non_members_of(folder: Path) -> Sample:
    """Repeats the audit from its store, and keeps what the statistics were given."""
    with mock.patch.object(section, "measure_membership", wraps=section.measure_membership) as measure:
        leakgauge.audit(**options_of(folder))
    sample = measure.call_args.args[1]
    rows = ~sample.is_member
    columns = {
        field: {name: values[rows] for name, values in getattr(sample, field).items()}
        for field in ("scores", "properties", "details")
    }
    return replace(sample, is_member=sample.is_member[rows], content=sample.content[rows], **columns)


def is_detected(sample: Sample, seed: int) -> bool:
    count = len(sample.is_member)
    is_member = np.random.default_rng(seed).permutation(count) < count // 2
    with threadpool_limits(1):
        return measure_attacks(replace(sample, is_member=is_member), BESIDE_INVERSION)[0].leak_detected


def shifted(data: Path, folder: Path) -> None:
    """Unseen images of the training source, against others that are compressed again or from CIFAR-10."""
    unseen = split(REPORTED["resnet"], data)[2]
    plain, others = unseen[:SHIFTED_IMAGES], unseen[SHIFTED_IMAGES : 2 * SHIFTED_IMAGES]
    cifar = [file for own in data.glob("cifar10/test/*") for file in sorted(own.iterdir())[:20]]
    classes = {file.parent.name for file in unseen}
    cases = {"quality 60": (others, 60), "CIFAR-10": ([f for f in cifar if f.parent.name in classes], 95)}
    for name, (files, quality) in cases.items():
        shutil.rmtree(images := folder / "shifted", ignore_errors=True)
        for side, own in ("train", plain), ("test", files):
            for number, file in enumerate(own):
                (copy := images / side / file.parent.name / f"{number}.jpg").parent.mkdir(
                    parents=True, exist_ok=True
                )
                if side == "train":
                    shutil.copy(file, copy)
                else:
                    Image.open(file).resize((96, 96)).save(copy, quality=quality)
        found = leakgauge.audit(**options_of(folder) | {"data": images}).membership
        print(
            f"{name}: {found.verdict}, detected {found.leak_detected}, confounded {found.confounded}, "
            f"best AUC {found.auc.value:.2f}, blind {found.blind.auc.value:.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with stl10/ and cifar10/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--targets", nargs="+", default=["vit", "convnext", "lora"])
    parser.add_argument("--splits", type=int, default=70, help="for each target")
    given = parser.parse_args()
    for number, name in enumerate(given.targets):
        seeds = range(number * given.splits, (number + 1) * given.splits)
        sample = non_members_of(given.out / name)
        with ProcessPoolExecutor() as pool:
            alarms = sum(pool.map(partial(is_detected, sample), seeds))
        print(f"{name}: {alarms} of {given.splits} splits of {len(sample.is_member)} images", flush=True)
    shifted(given.data, given.out / "resnet")


if __name__ == "__main__":
    main()
