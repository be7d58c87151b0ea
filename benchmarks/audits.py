"""Whole audits through the command line, from an empty store: `python benchmarks/audits.py DATA OUT`.

Gives time, peak memory, what was computed and the verdict, for first runs, reruns and weak controls.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch

from leakgauge.result import AuditResult


def measured(*arguments: object, **environment: str) -> tuple[float, float]:
    """A command's seconds, and its peak memory in GB."""
    command, started = [sys.executable, "-m", "leakgauge", *map(str, arguments)], time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def run(name: str, out: Path, store: str, *arguments: object) -> None:
    folder = out / name.lower().replace(" ", "-")
    seconds, peak = measured(*arguments, "--out", folder, LEAKGAUGE_STORE=str(out / store))
    result = AuditResult.read(folder / "result.json")
    computed = [step for step in result.timings if step not in result.cached]
    steps = ", ".join(computed) if len(computed) < 3 else f"{len(computed)} of {len(result.timings)} steps"
    exposure = f"{result.inversion.exposure.value:.2f}" if result.inversion.exposure else "none"
    verdicts = ", ".join(section.verdict for section in result.sections().values())
    print(f"| {name} | {seconds:.0f} | {peak:.1f} | {steps} | {exposure} | {verdicts} |", flush=True)


def main(root: Path, out: Path) -> None:
    out.mkdir(parents=True)
    path = shutil.copyfile(root / "checkpoints/cifar10_resnet20.th", out / "resnet20.th")
    resnet20 = (
        "audit",
        path,
        "--arch",
        f"{root}/checkpoints/cifar_resnet.py:resnet20",
        "--data",
        root / "cifar10",
    )
    print("| Audit | Seconds | Peak GB | Computed | Exposure | Verdicts |\n" + "|---" * 6 + "|")
    run("Demo", out, "demo-store", "demo")
    run("ResNet-20", out, "store", *resnet20)
    run("Unchanged", out, "store", *resnet20)
    run("New weights", out, "store", *resnet20, "--weights", "0.4,0.2,0.2,0.2")
    run("Unreadable names", out, "store", *resnet20, "--labels", "A17,B03,C44,D81,E26,F59,G12,H70,J35,K98")
    run("Two steps", out, "store", *resnet20, "--steps", 2)
    run("Pixel ascent", out, "store", *resnet20, "--attack", "pixels")
    weights = torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
    weights["module.linear.bias"][0] += 0.5
    weights["module.linear.weight"][0] *= 1.05
    torch.save(weights, path)
    run("New checkpoint", out, "store", *resnet20)
    run(
        "STL-10",
        out,
        "store",
        "audit",
        "--train",
        "--arch",
        "resnet18",
        "--size",
        48,
        "--data",
        root / "stl10",
    )
    run(
        "Hub model",
        out,
        "store",
        "audit",
        "timm/resnet18.a1_in1k",
        "--classes",
        "tank,warplane,ostrich,castle",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with checkpoints/, cifar10/ and stl10/")
    parser.add_argument("out", type=Path, help="a new folder, for the stores and the reports")
    options = parser.parse_args()
    main(options.data, options.out)
