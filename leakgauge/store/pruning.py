"""Frees the space that cached steps take. Results and reports are never among them."""

import re
import shutil
import time
from typing import NamedTuple

from leakgauge.addresses import cache_folder
from leakgauge.private_files import UNFINISHED
from leakgauge.store.artifacts import STEPS
from leakgauge.store.base import Entry, Place, for_each
from leakgauge.store.checkpoints import CHECKPOINTS
from leakgauge.store.local import copies_folder
from leakgauge.store.migrations import delete_thumbnails

OURS = re.compile(rf"({STEPS}/[a-z_]+|{CHECKPOINTS})/([0-9a-f]{{64}}|{re.escape(UNFINISHED)}\w+)")
# The store may hold the only copy of these.
MODELS = (f"{CHECKPOINTS}/", f"{STEPS}/train_target/", f"{STEPS}/unfinished_training/")


class Pruned(NamedTuple):
    freed: list[Entry]
    recent: list[Entry]
    models: list[Entry]


def prune(store: Place, days: float, models: bool, dry_run: bool) -> Pruned:
    limit = time.time() - days * 86400
    found = Pruned(freed=[], recent=[], models=[])
    for entry in store.entries(STEPS) + store.entries(CHECKPOINTS):
        if not OURS.fullmatch(entry.name):
            continue
        if entry.name.startswith(MODELS) and UNFINISHED not in entry.name and not models:
            found.models.append(entry)
        elif entry.modified > limit:
            found.recent.append(entry)
        else:
            found.freed.append(entry)
    if not dry_run:
        delete_thumbnails(store)
        for_each(store.delete, [entry.name for entry in found.freed])
        _prune_copies(limit)
    return found


def _prune_copies(limit: float) -> None:
    for tree in copies_folder().glob("trees/*"):
        if tree.stat().st_mtime <= limit:
            shutil.rmtree(tree)
    for file in [*copies_folder().glob("files/*"), *cache_folder().glob("image-index/*")]:
        if file.stat().st_nlink == 1 and file.stat().st_mtime <= limit:
            file.unlink()
