"""Shares steps out over a Dask cluster. Inputs travel with each task, and outputs go to the store."""

import contextvars
import io
import os
import pickle
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from leakgauge.data.image_sets import ImageFile
from leakgauge.errors import InputError, Unreachable, first_line
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.device import choose_device
from leakgauge.private_files import UNFINISHED
from leakgauge.store import Store
from leakgauge.store.checkpoints import keep, restore
from leakgauge.store.local import copies_folder, lock
from leakgauge.tasks.step import Call, Run, as_task
from leakgauge.withholding import withholding

MODELS_ON_A_WORKER = 5
MODELS_AT_ONCE = 4
WAIT_FOR_WORKERS = 30

# Seeds are set for a whole process, so its threads take turns to compute.
_TURN = threading.Lock()
_IN_TURN = contextvars.ContextVar("in_turn", default=False)
_LOADED: dict[torch.device, dict[object, Any]] = {}  # a worker's judges


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, store: Store, carried: Callable[[Path], str | None]) -> None:
        """`carried` gives a model folder's hash in the store, unless every worker sees the folder."""
        super().__init__(file)
        self.store, self.carried = store, carried

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ImageFile):  # a worker need not see the file
            return ImageFile, (value.content(), *value[1:])
        if isinstance(value, Source) and value.local and (sha256 := self.carried(value.local)):
            return _from_store, (replace(value, local=None), self.store, sha256)
        if isinstance(value, torch.memory_format):  # else found through any module that imports torch
            return getattr, (torch, str(value).removeprefix("torch."))
        return super().reducer_override(value)


def _from_store(source: Source, store: Store, sha256: str) -> Source:
    folder = copies_folder() / "trees" / sha256
    with lock("copy", sha256):
        if not folder.exists():
            restore(store.place, sha256, arriving := folder.with_name(UNFINISHED + sha256))
            arriving.rename(folder)
    os.utime(folder)  # `prune` goes by the last use
    return replace(source, local=folder)


def _work(parcel: bytes, redact: bool) -> None:
    with _TURN, withholding(redact):
        call, store, wanted = pickle.loads(parcel)
        run = Run(store, device := choose_device(wanted), models_kept=MODELS_ON_A_WORKER)
        run.loaded = _LOADED.setdefault(device, {})
        call.compute(run)


def _inspect(store: Store, probe: str) -> tuple[str, bool]:
    return version("leakgauge"), store.place.stat(probe) is not None


class DaskCluster:
    def __init__(self, runner: Any, device: str) -> None:
        self.runner, self.device, self.checked = runner, device, False
        self.folders: dict[Path, str | None] = {}

    def compute(self, calls: Sequence[Call], store: Store, redact: bool) -> None:
        """A few calls for each worker are in flight at a time, because each carries its inputs."""
        from distributed import wait

        workers, flying = self._workers(store), {}
        for place, call in enumerate(calls, 1):
            parcel, task = io.BytesIO(), as_task(_work, call.step.name)
            _Packer(parcel, store, partial(self._carried, store=store)).dump((call, store, self.device))
            future = self.runner.submit(task, {"parcel": parcel.getvalue(), "redact": redact})
            flying[future.wrapped_future] = future
            while len(flying) > (2 * workers if place < len(calls) else 0):
                with _out_of_turn(), self.runner.client.as_current():
                    done = wait(list(flying), return_when="FIRST_COMPLETED").done
                for each in done:
                    flying.pop(each).result()

    def _carried(self, folder: Path, store: Store) -> str | None:
        if folder not in self.folders:
            seen = all(self.runner.client.run(os.path.isdir, folder).values())
            self.folders[folder] = None if seen else keep(store.place, folder)
        return self.folders[folder]

    def _workers(self, store: Store) -> int:
        try:
            client = self.runner.client
            client.wait_for_workers(1, timeout=WAIT_FOR_WORKERS)
        except OSError as error:
            raise Unreachable(
                f"No Dask worker answers at {self.runner.address}: {first_line(error)}"
            ) from None
        if not self.checked:
            store.place.write(probe := f"v1/{UNFINISHED}{secrets.token_hex()}", b"")
            try:
                answers = client.run(_inspect, store, probe)
            finally:
                store.place.delete(probe)
            for worker, (theirs, sees_store) in answers.items():
                if theirs != (ours := version("leakgauge")):
                    raise InputError(f"The worker {worker} has leakgauge {theirs}, not {ours}.")
                if not sees_store:
                    raise InputError(
                        f"The worker {worker} does not see {store.place.address}. Use a bucket as --store."
                    )
            self.checked = True
        return len(client.nthreads())


@contextmanager
def dask_cluster(address: str | None, device: str) -> Iterator[DaskCluster | None]:
    """It connects when the first step needs computing."""
    if address is None:
        yield None
        return
    import dask
    from prefect_dask import DaskTaskRunner

    settings = {"set_as_default": False, "timeout": WAIT_FOR_WORKERS}
    dask.config.set({"distributed.admin.large-graph-warning-threshold": "100GB"})
    with DaskTaskRunner(address=address, client_kwargs=settings) as runner:
        yield DaskCluster(runner, device)


def side_by_side[T](jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Audits that use a cluster. While one waits for its workers, another goes on."""

    def in_turn(job: Callable[[], T]) -> T:
        with _TURN:
            _IN_TURN.set(True)
            return job()

    with ThreadPoolExecutor(MODELS_AT_ONCE) as pool:
        futures = [pool.submit(contextvars.copy_context().run, in_turn, job) for job in jobs]
        return [future.result() for future in futures]


@contextmanager
def _out_of_turn() -> Iterator[None]:
    if held := _IN_TURN.get():
        _TURN.release()
    try:
        yield
    finally:
        if held:
            _TURN.acquire()
