"""Makes a function into a cached, retried Prefect task.

Prefect's own result cache is off: it unpickles what it finds, and its keys miss changed files. Here a
key is the hash of the step's name, its version and every argument, so no input can be left out of it.
"""

import errno
import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Concatenate, NamedTuple, Protocol

import torch
from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State

from leakgauge.digests import digest_of
from leakgauge.errors import Unreachable
from leakgauge.progress import console
from leakgauge.store import Artifact, Payload, Store
from leakgauge.withholding import Withheld, unwrapping, withholding

RETRY_DELAYS = [1.0, 5.0]


class Call(NamedTuple):
    step: Step[...]
    key: str
    args: tuple[Any, ...]

    def compute(self, run: Run) -> Artifact:
        return run.store.put(self.key, self.step.compute(run, *self.args))


class Cluster(Protocol):
    def compute(self, calls: Sequence[Call], store: Store, redact: bool) -> None: ...


class Run:
    """What the steps of one flow share, none of which changes what they should compute."""

    def __init__(
        self, store: Store, device: torch.device, models_kept: int = 1, redact: bool = False
    ) -> None:
        self.store, self.device, self.models_kept = store, device, models_kept
        self.cluster: Cluster | None = None
        self.timings: dict[str, float] = defaultdict(float)
        self.computed: set[str] = set()
        self.tasks = 0
        self.redact = redact  # whether error messages stay out of Prefect
        self.hits: Counter[str] = Counter()  # by step, how often the store answered
        self.attack_seconds: dict[str, float] = {}
        self.loaded: dict[object, Any] = {}

    def start_again(self) -> None:
        """For another audit in the same flow."""
        self.timings, self.computed, self.attack_seconds = defaultdict(float), set(), {}

    def load[T](self, kind: Callable[[Any, torch.device], T], source: object) -> T:
        """A judge or other large model, kept until others need the room."""
        model = self.loaded.pop((kind, source), None)
        while len(self.loaded) >= self.models_kept:
            del self.loaded[next(iter(self.loaded))]
        self.loaded[kind, source] = kind(source, self.device) if model is None else model
        return self.loaded[kind, source]

    def task[T](self, name: str, work: Callable[[], T]) -> T:
        """Run `work` as a task in this process. Prefect sees no data."""
        results: list[T] = []

        def attempt() -> None:
            with withholding(self.redact):
                results.append(work())

        with self._timed(name, tasks=1), unwrapping():
            as_task(attempt, name)()
        return results[0]

    def gather(self, name: str, calls: Sequence[Call], spread: bool) -> list[Artifact]:
        started = time.perf_counter()
        found = {call.key: self.store.find(call.key) for call in calls}
        missing = list({call.key: call for call in calls if not found[call.key]}.values())
        if any(found.values()):
            self.tasks += 1
            self.hits[name] += 1
            as_task(_cached, name)()
        self.timings[name] += time.perf_counter() - started
        if missing and spread and self.cluster:
            with self._timed(name, len(missing)), unwrapping():
                self.cluster.compute(missing, self.store, self.redact)
            found |= {call.key: self.store.find(call.key) for call in missing}
        for call in missing:
            found[call.key] = found[call.key] or self.task(name, functools.partial(call.compute, self))
        return [artifact for call in calls if (artifact := found[call.key])]

    @contextmanager
    def _timed(self, name: str, tasks: int) -> Iterator[None]:
        if name not in self.computed:
            console.print(f"• {name.replace('_', ' ')}", style="dim")
        self.computed.add(name)
        self.tasks += tasks
        started = time.perf_counter()
        yield
        self.timings[name] += time.perf_counter() - started


def _cached() -> State[None]:
    return Completed(name="Cached")


def as_task(work: Callable[..., Any], name: str) -> Task[..., Any]:
    return Task(
        work,
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=lambda task, task_run, state: is_worth_retrying(state.data),
    )


def is_worth_retrying(error: object) -> bool:
    """Bad input, a full disk and our own bugs come back the same; network and device faults may not."""
    if isinstance(error, Withheld):
        error = error.error
    if isinstance(error, OSError):
        return error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)
    return not isinstance(error, Unreachable | ValueError | TypeError | LookupError | AttributeError)


class Step[**P]:
    def __init__(self, compute: Callable[Concatenate[Run, P], Payload], name: str, version: int) -> None:
        self.compute, self.name, self.version = compute, name, version
        self.__module__ = compute.__module__

    def __reduce__(self) -> str:
        return self.compute.__name__  # a worker imports its own copy

    def __call__(self, run: Run, /, *args: P.args, **kwargs: P.kwargs) -> Artifact:
        """One call, in this process."""
        assert not kwargs, "a key is made of positional arguments"
        return run.gather(self.name, [self._call(args)], spread=False)[0]

    def map(self, run: Run, arguments: Iterable[tuple[Any, ...]]) -> list[Artifact]:
        """Independent calls, which a cluster may share out."""
        return run.gather(self.name, [self._call(args) for args in arguments], spread=True)

    def _call(self, args: tuple[Any, ...]) -> Call:
        return Call(self, f"{self.name}/{digest_of(self.compute.__name__, self.version, args)}", args)


def step[**P](name: str, version: int) -> Callable[[Callable[Concatenate[Run, P], Payload]], Step[P]]:
    """Raise `version` whenever the step, or anything that it calls, starts to give other output."""
    return lambda compute: Step(compute, name, version)
