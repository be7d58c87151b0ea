"""Starts one audit for each checkpoint that lands.

It lists the place, since notifications are not replayed after downtime. A run's idempotency key is the
checkpoint's content and the configuration, and the store notes which of those have been audited.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Scheduled

from leakgauge.errors import first_line
from leakgauge.reports.wording import printable
from leakgauge.service.connection import model_tag
from leakgauge.service.landing import Checkpoint, find_checkpoints, take_copy
from leakgauge.service.settings import Model, Service

ON_CHECKPOINT = "on-checkpoint"
AUDITED = "v1/audited"
REFUSED = "Refused"  # the state of a run that had bad input
INTERVAL = 1.5
ABANDONED = 600  # seconds after which an unfinished file is audited anyway, so that people see it refused
RETRY_DELAYS = [timedelta(minutes=minutes) for minutes in (1, 10, 60, 360)]


def runs_of(
    client: SyncPrefectClient, deployments: list[str], *states: StateType, **more: Any
) -> list[FlowRun]:
    return client.read_flow_runs(
        deployment_filter=filters.DeploymentFilter(name={"any_": deployments}),
        flow_filter=filters.FlowFilter(name={"any_": ["audit", "audit-checkpoint", "nightly"]}),
        flow_run_filter=filters.FlowRunFilter(state={"type": {"any_": states}, **more}),
        sort=FlowRunSort.START_TIME_DESC,
    )


class Watcher:
    def __init__(self, service: Service, deployment: str, say: Callable[[str], object]) -> None:
        self.service, self.deployment, self.say = service, deployment, say
        self.first_seen: dict[Checkpoint, float] = {}
        self.handled: set[tuple[str, Checkpoint]] = set()
        self.faults: set[str] = set()
        self.next_retries = 0.0

    def sweep(self) -> float:
        """Looks for new checkpoints, and returns the seconds to wait. An error is reported only once."""
        listing_seconds, seen, faults = 0.0, {}, set()

        def guarded(work: Callable[..., Any], *args: Any) -> Any:
            try:
                return work(*args)
            except Exception as error:  # the bucket, the disk or the server may be away for a while
                faults.add(first_line(error))

        for model in self.service.models.values():
            started = time.monotonic()
            found = guarded(find_checkpoints, model.watch) if model.watch else []
            listing_seconds += time.monotonic() - started
            for checkpoint in found or []:
                seen[checkpoint] = self.first_seen.get(checkpoint, time.monotonic())
                if (model.name, checkpoint) not in self.handled:
                    guarded(self._consider, model, checkpoint, time.monotonic() - seen[checkpoint])
        if time.monotonic() > self.next_retries:
            self.next_retries = time.monotonic() + 30
            guarded(self._retry)
        for fault in faults - self.faults:
            self.say(f"Watching goes on after a fault: {printable(fault)}")
        self.first_seen, self.faults = seen, faults
        self.handled = {(name, checkpoint) for name, checkpoint in self.handled if checkpoint in seen}
        return max(INTERVAL, min(60, 5 * listing_seconds))

    def _consider(self, model: Model, checkpoint: Checkpoint, unchanged: float) -> None:
        if unchanged < checkpoint.settling:
            return
        if max(unchanged, time.time() - checkpoint.modified) < ABANDONED and checkpoint.may_be_unfinished():
            return
        store = self.service.store
        job = model.job(sha256 := take_copy(checkpoint, store))
        if not store.stat(f"{AUDITED}/{job}"):
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(
                    client.read_deployment_by_name(f"audit-checkpoint/{self.deployment}").id,
                    parameters={"model": model.name, "checkpoint": checkpoint.name, "sha256": sha256},
                    name=printable(f"{model.name}: {checkpoint.name}"),
                    tags=[model_tag(model.name)],
                    idempotency_key=job,
                )
            self.say(printable(f"Found {model.name}: {checkpoint.name} ({sha256[:12]})"))
        self.handled.add((model.name, checkpoint))

    def _retry(self) -> None:
        """Schedules crashed and failed runs again. Each stays the same run, and reuses its finished steps."""
        states, names = (StateType.CRASHED, StateType.FAILED), {"any_": ["Crashed", "Failed"]}
        with get_client(sync_client=True) as client:
            for run in runs_of(client, [self.deployment], *states, name=names):
                if run.run_count > len(RETRY_DELAYS):
                    continue
                faults = sum(state.type in states for state in client.read_flow_run_states(run.id))
                if faults <= len(RETRY_DELAYS):
                    when = datetime.now(UTC) + RETRY_DELAYS[faults - 1]
                    retry: State[Any] = Scheduled(scheduled_time=when, name="AwaitingRetry")
                    client.set_flow_run_state(run.id, retry, force=True)
