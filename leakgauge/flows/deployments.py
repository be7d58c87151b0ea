"""The flows that `leakgauge serve` and prefect.yaml deploy.

Parameters are stored in clear and can be set by anyone who reaches the API, so none of them is a
credential or names code. The heavy imports wait until a run has started.
"""

from __future__ import annotations  # a Dask scheduler cannot unpickle State[None]

import functools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, tags
from prefect.runtime import deployment, flow_run
from prefect.states import Completed, Failed, State

from leakgauge.collector import collect_less
from leakgauge.errors import InputError, first_few, first_line
from leakgauge.progress import console
from leakgauge.reports.wording import printable
from leakgauge.service.connection import model_tag
from leakgauge.service.landing import find_checkpoints, kept_copy, take_copy
from leakgauge.service.settings import Model, Service, configured_service
from leakgauge.service.watcher import AUDITED, ON_CHECKPOINT, REFUSED, Watcher
from leakgauge.store.local import lock
from leakgauge.withholding import WITHHELD, withholding


@flow(
    name="audit",
    flow_run_name=lambda: printable(flow_run.parameters["model"] or "audit"),
    persist_result=False,
)
def on_demand(
    model: str | None = None,
    checkpoint: str | None = None,
    attack: str | None = None,
    per_class: int | None = None,
    trials: int | None = None,
    seed: int | None = None,
) -> State[None]:
    """Audit a checkpoint of a configured model.

    Args:
        model: Its name in the operator's configuration. Not needed where there is only one.
        checkpoint: A name within the watched place, a full path or an s3:// address. By default the newest.
        attack: Replaces the configured attack.
        per_class: Replaces the number of reconstructions of each class.
        trials: Replaces the number of trials.
        seed: Replaces the seed.
    """
    changes = {"attack": attack, "per_class": per_class, "trials": trials, "seed": seed}

    def audit(service: Service, chosen: Model) -> State[None]:
        name, sha256 = _newest(service, chosen) if chosen.watch and not checkpoint else (checkpoint, None)
        return _audit(service, chosen, name, sha256, changes)

    return _reported(model, audit)


@flow(name="audit-checkpoint", persist_result=False)
def on_checkpoint(model: str, checkpoint: str, sha256: str) -> State[None]:
    """Audit a checkpoint that has landed, unless its content has been audited under this configuration."""

    def audit(service: Service, chosen: Model) -> State[None]:
        job = chosen.job(sha256)
        with lock("job", job):  # a run that outlived its service may still be at work
            if service.store.stat(f"{AUDITED}/{job}"):
                return Completed(name="Skipped", message="This checkpoint has been audited already.")
            state = _audit(service, chosen, checkpoint, sha256, {})
            service.store.write(f"{AUDITED}/{job}", b"")
        return state

    return _reported(model, audit)


@flow(name="nightly", persist_result=False)
def nightly() -> State[None]:
    """Audit the newest checkpoint of each configured model."""
    from leakgauge.flows.cluster import side_by_side

    def audit(name: str) -> bool:
        try:
            with tags(model_tag(name)):
                return on_demand(name, return_state=True).is_completed()
        except SystemExit as error:  # a model's own code can call it
            get_run_logger().error("%s called exit(%s).", name, error.code)
            return False

    models = {name: model for name, model in configured_service().models.items() if model.is_scheduled}
    jobs = [functools.partial(audit, name) for name in models]
    shared = all(model.options.dask for model in models.values())
    passed = side_by_side(jobs) if shared else [job() for job in jobs]
    if broken := [name for name, audited in zip(models, passed, strict=True) if not audited]:
        return Failed(
            message=f"{len(broken)} of {len(models)} models were not audited: {first_few(broken, 10)}."
        )
    return Completed()


@flow(name="watch", persist_result=False)
def watch(seconds: float = 280) -> None:
    """For a worker: look for new checkpoints for a while, and start an audit of each."""
    prefix = (deployment.name or "").removesuffix("watch")
    watcher = Watcher(configured_service(), prefix + ON_CHECKPOINT, get_run_logger().info)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(watcher.sweep())


def _reported(model: str | None, audit: Callable[[Service, Model], State[None]]) -> State[None]:
    """Says on the console how the run ended. Bad input gets a state of its own, which is not retried."""
    collect_less()
    redact = False
    try:
        service = configured_service()
        chosen = service.model(model)
        redact = chosen.options.redact
        state = audit(service, chosen)
        outcome = state.message
    except InputError as error:
        state = Failed(name=REFUSED, message=f"Bad input. {WITHHELD}" if redact else str(error))
        outcome = str(error)
    except Exception as error:
        console.print(
            printable(f"{model or 'The audit'} could not finish: {first_line(error)}"), soft_wrap=True
        )
        with withholding(redact):
            raise
    console.print(printable(f"{model or 'Audit'}: {state.name}. {outcome}"), soft_wrap=True)
    return state


def _newest(service: Service, model: Model) -> tuple[str, str]:
    """One that is being written at this moment is passed over. One that is broken is not."""
    assert model.watch
    found = find_checkpoints(model.watch)
    if found and time.time() - found[-1].modified < found[-1].settling:
        time.sleep(found[-1].settling)
        found = [checkpoint for checkpoint in find_checkpoints(model.watch) if checkpoint in found]
    if not found:
        raise InputError(f"{model.watch.address} holds no checkpoint.")
    return found[-1].name, take_copy(found[-1], service.store)


def _audit(
    service: Service, model: Model, checkpoint: str | None, sha256: str | None, changes: dict[str, Any]
) -> State[None]:
    from leakgauge.flows.audit import audit_in_flow

    address = checkpoint
    copying: AbstractContextManager[Path | None] = nullcontext()
    if model.watch and checkpoint and (sha256 or not checkpoint.startswith(("/", "s3://"))):
        address = f"{model.watch.address}/{checkpoint}"
        if sha256:
            copying = kept_copy(model.watch, checkpoint, sha256, service.store)
    with copying as copy:
        try:
            result = audit_in_flow(model.for_run(flow_run.id, changes | {"model": address}), copy)
        except InputError as error:  # the operator knows the checkpoint by its own address
            problems = [
                problem.replace(str(copy), str(address)) if copy else problem for problem in error.args
            ]
            raise InputError(*problems) from None
    return Completed(message=f"The verdict is {result.verdict}. See {result.options['out']}/report.html")
