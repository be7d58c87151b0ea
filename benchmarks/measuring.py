"""Time and peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil


def measure_command(*arguments: object, **environment: str) -> tuple[float, float]:
    """A command's seconds, and its peak memory in GB."""
    command, started = [sys.executable, "-m", "leakgauge", *map(str, arguments)], time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def measure_children(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """Seconds, and the peak GB of the largest child process."""
    started, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, *arguments)
        while not running.done():
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    peak = max(peak, child.memory_info().rss)
            with suppress(TimeoutError):
                running.result(0.2)
    running.result()
    return time.perf_counter() - started, peak / 2**30
