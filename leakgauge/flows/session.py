"""Runs a flow against the user's Prefect server, or a temporary one on loopback."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import UUID

from prefect import flow, get_client, settings
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.logging.handlers import PrefectConsoleHandler
from prefect.runtime import flow_run

from leakgauge.progress import console
from leakgauge.tasks.step import Run

T = TypeVar("T")
HISTORY_TIMEOUT = 30
TEMPORARY_SERVER: dict[Any, Any] = {
    settings.PREFECT_SERVER_EPHEMERAL_ENABLED: True,
    settings.PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS: 120,
    # Ctrl-C stops that server too, and the usual retries would hold up the exit for minutes.
    settings.PREFECT_CLIENT_MAX_RETRIES: 1,
}

# The temporary server would announce its end after our summary, as the process exits.
logging.getLogger("prefect").addFilter(lambda record: "temporary server" not in str(record.msg))


def run_flow(name: str, subject: str, run: Run, body: Callable[[], T]) -> T:
    """Prefect's database gets the flow's name, its subject and the tasks' states, but no data."""
    results: list[T] = []
    temporary = not settings.get_current_settings().api.url

    @flow(name=name, flow_run_name=lambda: subject, persist_result=False)
    def recorded() -> None:
        try:
            results.append(body())
        finally:
            interrupted = not isinstance(sys.exception(), Exception | None)
            if temporary and not interrupted:
                _await_history(UUID(flow_run.id), run.tasks)

    console.print("• connect to Prefect", style="dim")
    with settings.temporary_settings(TEMPORARY_SERVER if temporary else {}), _quiet_console():
        recorded()
    return results[0]


def _await_history(flow_run_id: UUID, tasks: int) -> None:
    """A temporary server stops with this process, and would lose the states still on their way to it."""
    ours = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    deadline, finished = time.monotonic() + HISTORY_TIMEOUT, 0
    with get_client(sync_client=True) as client:
        while finished < tasks and time.monotonic() < deadline:
            time.sleep(0.1)
            pages = (
                client.read_task_runs(flow_run_filter=ours, offset=n, limit=200) for n in range(0, tasks, 200)
            )
            finished = sum(bool(task.state and task.state.is_final()) for page in pages for task in page)


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Prefect's logs still reach its server. On the terminal they would bury the progress bars."""
    handlers = [
        handler for handler in logging.getLogger().handlers if isinstance(handler, PrefectConsoleHandler)
    ]

    def others(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect")

    for handler in handlers:
        handler.addFilter(others)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(others)
