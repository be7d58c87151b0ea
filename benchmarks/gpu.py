"""The GPU checks: `python benchmarks/gpu.py OUT [--data DIR]`. They download nothing.

Trains its own targets, on DIR or on drawn shapes, checks that CUDA agrees with the CPU and repeats itself,
times `fv` beside lucent, and saves the reconstructions to OUT. `--judge` then scores them, on any machine.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import peers
import torch
from PIL import Image

from leakgauge.attacks import ATTACKS
from leakgauge.attacks.fv import OBJECTIVE
from leakgauge.attacks.objectives import Objective
from leakgauge.data.folders import Dataset, read_dataset
from leakgauge.data.images import pick, to_pixels, to_tensor
from leakgauge.data.shapes import draw_dataset
from leakgauge.models.architectures import find_architecture
from leakgauge.models.device import choose_device
from leakgauge.models.pretrained import start_module
from leakgauge.models.target import Network, Preprocessing, Target, make_target
from leakgauge.models.training import Recipe, default_learning_rate, fit

CUDA, CPU = torch.device("cuda"), torch.device("cpu")


def timed(work: Callable[..., object], *arguments: object) -> tuple[object, float]:
    torch.cuda.synchronize()
    started = time.perf_counter()
    value = work(*arguments)
    torch.cuda.synchronize()
    return value, time.perf_counter() - started


def train(arch: str, size: int, data: Dataset) -> tuple[Target, float]:
    preprocessing = Preprocessing((size, size))
    module = start_module(find_architecture(arch), len(data.classes), preprocessing, None, 0)
    recipe, images = Recipe(20, default_learning_rate(module, False)), data.train
    _, seconds = timed(fit, Network(module, preprocessing), images, images.labels, (size, size), recipe, CUDA)
    return make_target(module, preprocessing, name=arch, sha256="", arch=arch), seconds


def agreement(target: Target, data: Dataset) -> str:
    """Relative error of the logits, and cosine of the attack's gradient, between CUDA and the CPU."""
    images, outputs = to_tensor(pick(data.held_out, slice(8)), target.preprocessing.size), torch.arange(8) % 2
    found = []
    for device in CUDA, CPU:
        network, inputs = target.network.to(device), images.to(device)
        gradient = Objective(softness=OBJECTIVE.softness).gradient(network, inputs, outputs.to(device))
        found.append((network(inputs).cpu(), gradient.cpu().flatten()))
    error = (found[0][0] - found[1][0]).norm() / found[1][0].norm()
    cosine = torch.cosine_similarity(found[0][1], found[1][1], 0)
    assert error < 0.02 and cosine > 0.95, (error, cosine)
    return f"{error:.0e}, {cosine:.3f}"


def check(name: str, data: Dataset, out: Path) -> None:
    arch, size = name.split("@")
    target, training = train(arch, int(size), data)
    accuracy = np.mean(target.predict(data.held_out, CUDA).argmax(1).numpy() == data.held_out.labels)
    outputs, fv = [n % target.outputs for n in range(100)], ATTACKS["fv"]
    runs = [timed(peers.fv, target, outputs, fv.steps, 1001, CUDA) for _ in range(4)]
    assert all(torch.equal(images, runs[0][0]) for images, _ in runs), "the same seed gave other images"
    peers.lucent(target, outputs, 20, 0, CUDA)
    theirs, lucent = timed(peers.lucent, target, outputs, 512, 1001, CUDA)
    first, warm = runs[0][1], np.median([seconds for _, seconds in runs[1:]])
    print(
        f"| {name} | {training:.0f} s | {accuracy:.2f} | {agreement(target, data)} | "
        f"{first:.2f} s | {warm:.2f} s | {lucent:.1f} s | {lucent / warm:.1f} |",
        flush=True,
    )
    np.savez_compressed(
        out / f"{arch}-{size}.npz", names=data.classes, fv=to_pixels(runs[0][0]), lucent=to_pixels(theirs)
    )


def judge(out: Path) -> None:
    from leakgauge.config import AuditOptions
    from leakgauge.models.judges.zero_shot import ZeroShot
    from leakgauge.models.source import locate

    model = ZeroShot(locate(AuditOptions().zero_shot), choose_device())
    for path in sorted(out.glob("*.npz")):
        saved = np.load(path)
        names = model.embed_names(saved["names"].tolist())
        for attack in "fv", "lucent":
            chosen = (
                model.embed_images([Image.fromarray(pixels) for pixels in saved[attack]]) @ names.T
            ).argmax(1)
            print(f"{path.stem}, {attack}: label loss {np.mean(chosen == np.arange(100) % len(names)):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--targets", nargs="+", default=["vgg16@96", "mobilenet_v2@96", "resnet50@96"])
    parser.add_argument("--judge", action="store_true")
    arguments = parser.parse_args()
    if arguments.judge:
        judge(arguments.out)
    else:
        arguments.out.mkdir(parents=True, exist_ok=True)
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
        print(
            "| Target | Training | Accuracy | Against CPU | fv, first call | fv | lucent | Ratio |\n"
            + "|---" * 8
            + "|"
        )
        with tempfile.TemporaryDirectory() as folder:
            draw_dataset(Path(folder))
            dataset = read_dataset(arguments.data or Path(folder))
            for target_name in arguments.targets:
                check(target_name, dataset, arguments.out)
