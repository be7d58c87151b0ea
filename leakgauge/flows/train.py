"""Trains a classifier and writes its checkpoint."""

from pathlib import Path
from typing import Any

from leakgauge.addresses import is_bucket
from leakgauge.config import TrainOptions, parse_options
from leakgauge.errors import Problems
from leakgauge.flows.session import run_flow
from leakgauge.models.device import choose_device
from leakgauge.planning.data_and_arch import read_data_and_arch, split_off_objects
from leakgauge.planning.inputs import with_local_copies
from leakgauge.planning.overlaps import check_overlaps
from leakgauge.planning.training import plan_training
from leakgauge.progress import console
from leakgauge.store import open_store, split_address
from leakgauge.tasks.accuracy import accuracy
from leakgauge.tasks.step import Run
from leakgauge.tasks.training import trained_target


def run_training(given: dict[str, Any]) -> Path | str:
    problems = Problems()
    given, objects = split_off_objects(given)
    options = parse_options(TrainOptions, given, problems)
    if not options.arch or not options.data:
        problems.add("Training takes --arch and --data.")
    if not options.out.endswith(".safetensors") or Path(options.out).is_dir():
        problems.add(f"--out {options.out}: name a file that ends in .safetensors.")
    place, file = split_address(options.out)
    problems.attempt(place.check_writable)
    asked, options = options, with_local_copies(options, problems)
    device = problems.attempt(choose_device, options.device)
    arch, data, _, _, transformed = read_data_and_arch(options, objects, True, problems)
    problems.attempt(check_overlaps, asked, options, data, place.address)
    planned = problems.attempt(plan_training, options, arch, data, transformed) if arch and data else None
    if problems.found or not (planned and device and data):
        raise problems.error()
    training, untrained = planned
    for reason in data.passed_over:
        console.print(f"Passed over: {reason}", soft_wrap=True)
    run = Run(open_store(options.store), device)

    def train() -> Path | str:
        target, checkpoint = trained_target(run, training)
        if (entry := place.stat(file)) and (earlier := place.read(file)) not in (checkpoint, None):
            place.write(kept := f"previous/{int(entry.modified * 1e9)}-{file}", earlier or b"")
            console.print(f"The checkpoint that was there is now {place.address}/{kept}.")
        place.write(file, checkpoint)
        for name, images in ("Training", training.images), ("Held-out", data.held_out):
            if images:
                console.print(f"{name} accuracy: {accuracy(run, target, images):.1%}")
        return options.out if is_bucket(options.out) else Path(options.out)

    return run_flow("train", untrained.name, run, train)
