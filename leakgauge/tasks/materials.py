"""Reads what training and an audit both start from: the data and the architecture."""

from pathlib import Path
from typing import NamedTuple

from leakgauge.config import CommonOptions
from leakgauge.data.coarse import merged, read_coarse
from leakgauge.data.folders import Dataset, read_dataset
from leakgauge.errors import Problems
from leakgauge.models.architectures import Architecture, find_architecture


class Materials(NamedTuple):
    """Each is None where it was not given, or has a problem."""

    arch: Architecture | None
    data: Dataset | None  # under the coarse classes, if there are any
    fine: Dataset | None
    coarse: dict[str, str] | None


def read_materials(options: CommonOptions, to_train: bool, problems: Problems) -> Materials:
    arch = fine = coarse = None
    if options.data:
        test = Path(options.test_data) if options.test_data else None
        fine = problems.attempt(read_dataset, Path(options.data), test)
        fine = fine.with_training_classes() if fine and to_train else fine
    elif options.test_data:
        problems.add("--test-data needs --data, with the training images.")
    data = fine
    if options.coarse:
        coarse = problems.attempt(read_coarse, options.coarse)
        data = problems.attempt(merged, fine, coarse) if fine and coarse is not None else None
    if options.arch:
        arch = problems.attempt(find_architecture, options.arch, True, options.arch_args)
    return Materials(arch, data, fine, coarse)
