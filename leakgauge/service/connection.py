"""Finds a Prefect server, or starts one as a child process that ends with this one."""

import atexit
import functools
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import httpx
from prefect.settings import get_current_settings

from leakgauge.errors import InputError, Unreachable
from leakgauge.reports import wording

LOOPBACK = "127.0.0.1"
STARTUP_TIMEOUT = 180


def prefect_home() -> Path:
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    return home


def origin(host: str, port: int) -> str:
    """The address at which this machine reaches what listens on `host`."""
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@dataclass(frozen=True)
class Server:
    api: str
    process: subprocess.Popen[bytes] | None = None
    temporary: bool = False

    def wait(self) -> str:
        """The API's address, once it answers."""
        deadline = time.monotonic() + STARTUP_TIMEOUT
        with httpx.Client(trust_env=False) as client:
            while self.process:
                with suppress(httpx.HTTPError):
                    if client.get(f"{self.api}/health").is_success:
                        break
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise Unreachable(f"The Prefect server did not start. See {_log()}.")
                time.sleep(0.1)
        return self.api

    def stop(self) -> None:
        if self.process and self.process.stdin:
            self.process.stdin.close()
            with suppress(subprocess.TimeoutExpired):  # one that is still starting ends by itself
                self.process.wait(20 if listens(self.api) else 0)


def listens(url: str) -> bool:
    with suppress(OSError), socket.create_connection((httpx.URL(url).host, httpx.URL(url).port), 1):
        return True
    return False


def _log() -> Path:
    return prefect_home() / "leakgauge-server.log"


def start_server(host: str, port: int, **settings: Any) -> Server:
    """Starts the server in its own session, so that Ctrl-C leaves it time to record how the runs ended."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as free:
            port = free.getsockname()[1]
    except OSError as error:
        problem = f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port."
        raise InputError(problem) from None
    arguments = json.dumps({"host": host, "port": port} | settings)
    command = [sys.executable, "-m", "leakgauge.service.server", arguments]
    environment = os.environ | get_current_settings().to_environment_variables(exclude_unset=True)
    with _log().open("ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        )
    return Server(f"{origin(host, port)}/api", process, settings["role"] == "temporary")


def _service_lock() -> filelock.BaseFileLock:
    return filelock.FileLock(prefect_home() / "leakgauge-serve.lock", timeout=0)


@contextmanager
def advertised(api: str) -> Iterator[None]:
    """Publishes the address of the server that `serve` runs, so that audits started by hand use it too."""
    try:
        held = _service_lock().acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(
            f"Another `leakgauge serve` uses the history in {prefect_home()}. Stop it, or join its server: "
            "set PREFECT_API_URL, and pass another --prefix and --port."
        ) from None
    with held:
        (prefect_home() / "leakgauge-serve.url").write_text(api)
        yield


def _advertised_api() -> str | None:
    with suppress(filelock.Timeout), _service_lock():
        return None  # nobody holds the lock, so no `serve` is running
    api = (prefect_home() / "leakgauge-serve.url").read_text()
    secret = get_current_settings().api.auth_string
    name, _, password = secret.get_secret_value().partition(":") if secret else ("", "", "")
    with suppress(httpx.HTTPError):
        if httpx.get(f"{api}/hello", auth=(name, password), trust_env=False).is_success:
            return api
    return None


@functools.cache
def _temporary_server() -> Server:
    server = start_server(LOOPBACK, 0, role="temporary")
    atexit.register(server.stop)
    return server


def find_server() -> Server:
    """The user's own, that of `serve` on this machine, or a temporary one. It may still be starting."""
    api = get_current_settings().api.url or _advertised_api()
    return Server(api) if api else _temporary_server()


def model_tag(name: str) -> str:
    """The tag by which Prefect finds the runs of one model."""
    return f"model:{wording.printable(name)}"
