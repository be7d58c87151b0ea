"""Real servers and commands as child processes, on loopback."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import minio

from leakgauge.config import flag

BIN = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=180):
    """The first true value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)
    return found


def answers(url):
    with suppress(httpx.HTTPError):
        return httpx.get(url).is_success
    return False


def flags(options):
    words = [
        [value] if name == "model" else [flag(name)] if value is True else [flag(name), value]
        for name, value in options.items()
    ]
    return [str(word) for pair in words for word in pair]


class Command:
    """In a process group of its own, with its output in a file."""

    def __init__(self, log, *words, env=None, **more):
        self.log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                list(map(str, words)),
                stdout=file,
                stderr=file,
                env=os.environ | {"PYTHONUNBUFFERED": "1", "COLUMNS": "400"} | (env or {}),
                start_new_session=True,
                **more,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def says(self, text):
        until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output

    def exits(self, code):
        assert self.process.wait(300) == code, self.output

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, 9)
        self.process.wait()


def leakgauge_command(log, command, options, **more):
    return Command(log, sys.executable, "-m", "leakgauge", command, *flags(options), **more)


class MinIO:
    def __init__(self, program, folder):
        self.program, self.folder, self.address = program, folder, f"127.0.0.1:{free_port()}"
        self.keys = secrets.token_hex(8), secrets.token_hex(16)
        self.environment = dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), self.keys, strict=True))
        self.environment |= {"AWS_ENDPOINT_URL": f"http://{self.address}", "AWS_REGION": "us-east-1"}
        self.client = minio.Minio(self.address, *self.keys, secure=False)
        self.start()
        if not self.client.bucket_exists("tests"):
            self.client.make_bucket("tests")

    def start(self):
        env = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), self.keys, strict=True))
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        words = (
            "server",
            self.folder / "data",
            "--address",
            self.address,
            "--certs-dir",
            self.folder / "certs",
        )
        self.command = Command(self.folder / "log", self.program, *words, env=env)
        until(lambda: answers(f"http://{self.address}/minio/health/cluster"))

    def stop(self):
        self.command.__exit__()

    def new_prefix(self):
        return f"s3://tests/{secrets.token_hex(4)}"


class Api:
    """Prefect's REST API. A client of its own keeps the settings of this process as they are."""

    def __init__(self, url, **more):
        fresh = httpx.Limits(max_keepalive_connections=0)  # the server may drop one that we would reuse
        self.url, self.client = url, httpx.Client(base_url=url, timeout=60, limits=fresh, **more)

    def post(self, path, **body):
        return self._ask("POST", path, json=body)

    def _ask(self, method, path, **more):
        """The server answers 503 while its SQLite database is busy."""
        replies = (self.client.request(method, path, **more) for _ in range(50))
        return next(reply for reply in replies if reply.status_code != 503).raise_for_status().json()

    def runs(self, flow=None, **wanted):
        """Oldest first, and with these values in their fields."""
        found = self.post(
            "/flow_runs/filter", sort="START_TIME_ASC", flows=flow and {"name": {"any_": [flow]}}
        )
        return [run for run in found if wanted.items() <= run.items()]

    def start(self, deployment, **parameters):
        found = self._ask("GET", f"/deployments/name/{deployment}")
        return self.post(f"/deployments/{found['id']}/create_flow_run", parameters=parameters)

    def ended(self, run, seconds=180):
        def final():
            now = self._ask("GET", f"/flow_runs/{run['id']}")
            return now["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and now

        return until(final, seconds)
