"""Runs a flow by hand, and sees that its history is recorded."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

import httpx
from prefect import flow, get_client, settings
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.logging.handlers import PrefectConsoleHandler
from prefect.runtime import flow_run

from leakgauge.errors import first_line
from leakgauge.progress import console
from leakgauge.reports.wording import printable
from leakgauge.service.connection import find_server
from leakgauge.tasks.step import Run
from leakgauge.withholding import unwrapping, withholding

HISTORY_TIMEOUT = 30
# Not a parameter, which Prefect would store, nor a closure, which it would send to each Dask worker.
_BODY: ContextVar[Callable[[], None]] = ContextVar("body")


def run_flow[T](name: str, subject: str, run: Run, body: Callable[[], T]) -> T:
    """Prefect's database gets the flow's name, its subject and the tasks' states, but no data."""
    results: list[T] = []
    server = find_server()

    def recorded() -> None:
        try:
            with withholding(run.redact):
                results.append(body())
        finally:
            if server.temporary and isinstance(sys.exception(), Exception | None):
                _await_history(UUID(flow_run.id), run.tasks)

    connected: dict[Any, Any] = {
        settings.PREFECT_API_URL: server.wait(),
        settings.PREFECT_CLIENT_MAX_RETRIES: 2,
    }
    token = _BODY.set(recorded)
    try:
        with settings.temporary_settings(connected), _quiet_console(), unwrapping():
            flow(name=name, flow_run_name=lambda: printable(subject), persist_result=False)(_call_body)()
    except httpx.HTTPError as error:
        if not results:
            raise
        console.print(
            f"The run finished, but Prefect did not record that: {first_line(error)}", style="yellow"
        )
    finally:
        _BODY.reset(token)
        run.loaded.clear()  # Prefect's objects hold the run for a while yet
    return results[0]


def _call_body() -> None:
    _BODY.get()()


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
            found = [task for page in pages for task in page if task.state and task.state.is_final()]
            # Tasks that were meant to follow a failed one never start.
            finished = tasks if any(task.state and task.state.is_failed() for task in found) else len(found)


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
