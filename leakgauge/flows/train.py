"""Trains a classifier and writes its checkpoint."""

from pathlib import Path
from typing import Any

from leakgauge.config import TrainOptions, parse_options
from leakgauge.data.folders import read_dataset
from leakgauge.errors import Problems
from leakgauge.flows.session import run_flow
from leakgauge.models.architectures import find_architecture
from leakgauge.models.device import choose_device
from leakgauge.progress import console
from leakgauge.store import Folder, Store, write_atomically
from leakgauge.tasks.inputs import check_writable
from leakgauge.tasks.step import Run
from leakgauge.tasks.training import accuracy, plan_training, trained_target


def run_training(given: dict[str, Any]) -> Path:
    problems = Problems()
    options = parse_options(TrainOptions, given, problems)
    if not options.arch or not options.data:
        problems.add("Training takes --arch and --data.")
    if options.out.suffix != ".safetensors" or options.out.is_dir():
        problems.add(f"--out {options.out}: name a file that ends in .safetensors.")
    for folder in options.out.parent, options.store:
        problems.attempt(check_writable, folder)
    device = problems.attempt(choose_device, options.device)
    arch = problems.attempt(find_architecture, options.arch) if options.arch else None
    data = problems.attempt(read_dataset, options.data) if options.data else None
    planned = problems.attempt(plan_training, options, arch, data) if arch and data else None
    if problems.found or not (planned and device and data):
        raise problems.error()
    run = Run(Store(Folder(options.store)), device)

    def train() -> Path:
        target, checkpoint = trained_target(run, planned[0])
        if options.out.exists() and (earlier := options.out.read_bytes()) != checkpoint:
            kept = options.out.parent / "previous" / f"{options.out.stat().st_mtime_ns}-{options.out.name}"
            write_atomically(kept, earlier)
            console.print(f"The checkpoint that was there is now {kept}.")
        write_atomically(options.out, checkpoint)
        for name, images in ("Training", data.train), ("Held-out", data.held_out):
            if images:
                console.print(f"{name} accuracy: {accuracy(run, target, images):.1%}")
        return options.out

    return run_flow("train", planned[1].name, run, train)
