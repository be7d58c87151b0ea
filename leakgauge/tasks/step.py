"""Makes a function into a cached, retried Prefect task.

Prefect's own result cache is off: it unpickles what it finds, and its keys miss changed files. Here a
key is the hash of the step's name, its version and every argument, so no input can be left out of it.
"""

import errno
import functools
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State

from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.progress import console
from leakgauge.store import Artifact, Payload, Store

P = ParamSpec("P")
T = TypeVar("T")
RETRY_DELAYS = [1.0, 5.0]


class Run:
    """What the steps of one flow share, none of which changes what they should compute."""

    def __init__(self, store: Store, device: torch.device) -> None:
        self.store, self.device = store, device
        self.timings: dict[str, float] = defaultdict(float)
        self.computed: set[str] = set()
        self.tasks = 0
        self._loaded: tuple[object, Any] = (None, None)

    def load(self, kind: Callable[[Any, torch.device], T], source: object) -> T:
        """A judge, kept until another is needed: only one is in memory at a time."""
        if self._loaded[0] != (kind, source):
            self._loaded = (None, None)
            self._loaded = ((kind, source), kind(source, self.device))
        return self._loaded[1]

    def task(self, name: str, work: Callable[[], T], cached: T | None = None) -> T:
        """Run `work` as a task, or record that `cached` stood in for it. Prefect sees no data."""
        results: list[T] = [] if cached is None else [cached]

        def attempt() -> State[None]:
            if results:
                return Completed(name="Cached")
            if name not in self.computed:
                console.print(f"• {name.replace('_', ' ')}", style="dim")
            self.computed.add(name)
            results.append(work())
            return Completed()

        self.tasks += 1
        started = time.perf_counter()
        Task(
            attempt,
            name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=lambda task, task_run, state: may_pass(state.data),
        )()
        self.timings[name] += time.perf_counter() - started
        return results[0]


def may_pass(error: object) -> bool:
    """Bad input, a full disk and our own bugs come back the same; network and device faults may not."""
    if isinstance(error, OSError):
        return error.errno not in (errno.ENOSPC, errno.EACCES, errno.EROFS)
    return not isinstance(error, InputError | ValueError | TypeError | LookupError | AttributeError)


def step(
    name: str, version: int
) -> Callable[[Callable[Concatenate[Run, P], Payload]], Callable[Concatenate[Run, P], Artifact]]:
    """Raise `version` whenever the step, or anything that it calls, starts to give other output."""

    def decorate(compute: Callable[Concatenate[Run, P], Payload]) -> Callable[Concatenate[Run, P], Artifact]:
        @functools.wraps(compute)
        def cached(run: Run, /, *args: P.args, **kwargs: P.kwargs) -> Artifact:
            key = f"{name}/{digest_of(compute.__name__, version, args, kwargs)}"
            return run.task(
                name, lambda: run.store.put(key, compute(run, *args, **kwargs)), run.store.find(key)
            )

        return cached

    return decorate
