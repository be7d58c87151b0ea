"""Tunes the garbage collector of a process that is ours alone."""

import atexit
import gc


def collect_less() -> None:
    """Torch and Prefect import a million lasting objects. Walking them costs seconds at start and exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
