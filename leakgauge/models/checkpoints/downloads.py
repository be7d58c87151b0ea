"""Copies the judges into one folder, for a machine that has no network."""

import shutil
from pathlib import Path

from leakgauge.models.checkpoints.files import SETTINGS_FILES, WEIGHTS, matching
from leakgauge.models.checkpoints.source import REVISION_FILE, carried_folder, locate


def download_judges(names: list[str], folder: Path) -> list[Path]:
    """Copies each judge to a folder of plain files, with a note of its commit on the hub."""
    copies = []
    for judge in dict.fromkeys(names):
        source, copy = locate(judge), carried_folder(folder, judge)
        if not source.local:
            copy.mkdir(parents=True, exist_ok=True)
            (copy / REVISION_FILE).unlink(missing_ok=True)
            for name in matching([file.name for file in source.folder().iterdir()], SETTINGS_FILES + WEIGHTS):
                shutil.copyfile(source.folder() / name, copy / name)
            (copy / REVISION_FILE).write_text(source.revision)  # last, so that it marks a whole copy
            copies.append(copy)
    return copies
