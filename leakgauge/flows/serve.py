"""`leakgauge serve`: a Prefect server, the deployments, a runner for them and the watcher."""

import asyncio
import contextvars
import os
import signal
import threading
from contextlib import ExitStack, suppress
from typing import Any

import filelock
import httpx
from prefect import Flow, get_client, settings
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.states import Crashed, Scheduled, State
from prefect.types.entrypoint import EntrypointType
from prefect.variables import Variable
from pydantic import ValidationError

from leakgauge.addresses import without_secrets
from leakgauge.config import ServeOptions
from leakgauge.errors import InputError, Problems, Unreachable, first_line
from leakgauge.flows import deployments
from leakgauge.flows.announcing import reports_variable
from leakgauge.progress import console
from leakgauge.service.connection import Server, advertised, listens, origin, start_server
from leakgauge.service.server import is_loopback, password
from leakgauge.service.settings import SERVED, Service, check_places, plan_service
from leakgauge.service.watcher import ON_CHECKPOINT, Watcher, runs_of
from leakgauge.store.local import lock

FLOWS: dict[str, Flow[..., Any]] = {
    "on-demand": deployments.on_demand,
    "nightly": deployments.nightly,
    ON_CHECKPOINT: deployments.on_checkpoint,
}


def run_service(given: dict[str, Any]) -> None:
    """Until SIGINT or SIGTERM."""
    problems = Problems()
    service = plan_service(given, problems)
    options, joined, secret = service.options, settings.get_current_settings().api.url, password()
    schedule = problems.attempt(_schedule, options)
    if not is_loopback(options.host) and not secret:
        problems.add(
            f"--host {options.host} lets other machines start runs and read reports. "
            "Set PREFECT_SERVER_API_AUTH_STRING to name:password first."
        )
    check_places(service, problems)
    if problems.found or not schedule:
        raise problems.error()
    own = {f"http://{host}:{options.port or 4200}/api" for host in (options.host, "localhost")}
    if joined and joined.rstrip("/") in own and not listens(joined):
        joined = None  # it names the server that we are about to start
    port = options.port or (4201 if joined else 4200)
    url = (options.url or origin(options.host, port)).rstrip("/")
    api = joined or f"{origin(options.host, port)}/api"
    os.environ[SERVED] = options.model_dump_json(exclude_none=True)
    # Runs log to the UI, and print only their steps and their outcome here.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with ExitStack() as stack:
        if not joined:
            stack.enter_context(advertised(api))
        try:
            stack.enter_context(lock("service", api, options.prefix).acquire(timeout=0))
        except filelock.Timeout:
            raise InputError(
                "Another `leakgauge serve` runs these deployments. Pass another --prefix."
            ) from None
        role = "reports" if joined else "full"
        server = start_server(options.host, port, role=role, store=service.store.address, url=url)
        stack.callback(server.stop)
        server.wait()
        using: dict[Any, Any] = {settings.PREFECT_API_URL: api}
        if not joined:
            using[settings.PREFECT_API_AUTH_STRING] = secret
        stack.enter_context(settings.temporary_settings(using))
        with get_client(sync_client=True) as client:
            if fault := client.api_healthcheck():
                raise Unreachable(f"No Prefect server answers at {without_secrets(api)}: {first_line(fault)}")
        Variable.set(reports_variable(service.store), f"{url}/reports", overwrite=True)
        ui = without_secrets(settings.get_current_settings().ui_url or api) if joined else url
        asyncio.run(_serve(service, schedule, server, ui))
    console.print("Stopped.")


def _schedule(options: ServeOptions) -> CronSchedule:
    try:
        return CronSchedule(cron=options.cron, timezone=options.timezone)
    except ValidationError as invalid:
        hints = {"cron": "give five fields, such as '0 2 * * *'", "timezone": "give one such as Europe/Paris"}
        names = [str(error["loc"][0]) for error in invalid.errors()]
        raise InputError(*(f"--{name} {getattr(options, name)}: {hints[name]}." for name in names)) from None


def _under_way(prefix: str) -> list[FlowRun]:
    with get_client(sync_client=True) as client:
        return runs_of(client, [prefix + name for name in FLOWS], StateType.PENDING, StateType.RUNNING)


def _requeue(runs: list[FlowRun]) -> None:
    """An audit that was cut short goes on at the next start. A nightly run waits for its time."""
    with get_client(sync_client=True) as client:
        for run in runs:
            if not ((state := client.read_flow_run(run.id).state) and state.is_completed()):
                crashed: State[Any] = Crashed(message="The service stopped.")
                client.set_flow_run_state(run.id, crashed if run.auto_scheduled else Scheduled(), force=True)


async def _serve(service: Service, schedule: CronSchedule, server: Server, ui: str) -> None:
    prefix, stopping = service.options.prefix, threading.Event()
    runner = Runner("leakgauge", query_seconds=1, prefetch_seconds=0, limit=service.options.at_once)
    for name, flow in FLOWS.items():
        deployment = RunnerDeployment.from_flow(
            flow,
            prefix + name,
            schedules=[schedule] if name == "nightly" else [],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        await runner.aadd_deployment(deployment)
    await asyncio.to_thread(lambda: _requeue(_under_way(prefix)))  # left by a service that was killed

    def watch() -> None:
        watcher = Watcher(service, prefix + ON_CHECKPOINT, console.print)
        while not stopping.wait(watcher.sweep()):
            pass

    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    for number in signal.SIGINT, signal.SIGTERM:  # after the runner, which sets a handler of its own
        signal.signal(number, lambda *_: stopping.set())
    threading.Thread(target=contextvars.copy_context().run, args=[watch], daemon=True).start()
    for model in service.models.values():
        when = "nightly only" if model.is_scheduled else "on demand only, with no --watch or MODEL"
        when = f"watching {model.watch.address}" if model.watch else when
        console.print(f"{model.name}: {when}", soft_wrap=True)
    console.print(f"Nightly audits run at '{schedule.cron}' ({schedule.timezone}). Ctrl-C stops the service.")
    console.print(f"Ready: {ui}", style="bold", soft_wrap=True)
    assert server.process
    while not (stopping.is_set() or running.done() or server.process.poll() is not None):
        await asyncio.sleep(0.1)
    asked, cut_short = stopping.is_set(), []
    stopping.set()
    console.print("Stopping.")
    if not running.done():
        runner.stopping = True
        with suppress(httpx.HTTPError):
            cut_short = await asyncio.to_thread(_under_way, prefix)
        await runner.astop()
    await running
    if not asked:
        raise Unreachable("The Prefect server stopped.")
    await asyncio.to_thread(_requeue, cut_short)
