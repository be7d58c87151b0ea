"""The child process that serves Prefect's API and UI, and the reports. It ends when its input closes."""

import asyncio
import base64
import ipaddress
import json
import os
import secrets
import sys
import threading
from typing import Any, Literal
from urllib.parse import urlsplit

import filelock
import uvicorn
from prefect import settings
from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from leakgauge.collector import collect_less
from leakgauge.service.connection import origin, prefect_home

# A bucket's contents are untrusted, and this origin also holds Prefect's API.
REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def password() -> str | None:
    current = settings.get_current_settings()
    secret = current.server.api.auth_string or current.api.auth_string
    return secret.get_secret_value() if secret else None


def report_route(store: str, secret: str | None) -> Route:
    from leakgauge.store import history, open_place

    def show(request: Request) -> Response:
        expected = b"Basic " + base64.b64encode((secret or "").encode())
        if secret and not secrets.compare_digest(request.headers.get("authorization", "").encode(), expected):
            return PlainTextResponse("Sign in.", 401, {"WWW-Authenticate": 'Basic realm="leakgauge"'})
        audit = request.path_params["audit"]
        file = f"{history.AUDITS}/{audit}/report.html"
        found = open_place(store).read(file) if history.AUDIT_ID.fullmatch(audit) else None
        if not found:
            return PlainTextResponse("The store has no such audit.", 404)
        return HTMLResponse(found, headers={"Content-Security-Policy": REPORT_POLICY})

    return Route("/reports/{audit}", show)


def serve(
    role: Literal["temporary", "full", "reports"], host: str, port: int, store: str = "", url: str = ""
) -> None:
    secret = password()
    own: dict[Any, Any] = {
        settings.PREFECT_API_URL: f"{origin(host, port)}/api",
        settings.PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: False,
        settings.PREFECT_UI_API_URL: "/api",
        settings.PREFECT_SERVER_API_AUTH_STRING: secret,
        # By default, any page in the user's browser could call the API, and so start code.
        settings.PREFECT_SERVER_CORS_ALLOWED_ORIGINS: url or origin(host, port),
    }
    with settings.temporary_settings(own):
        if role == "reports":
            app = Starlette(routes=[Route("/api/health", lambda _: PlainTextResponse("true"))])
        else:
            from prefect.server.api.server import create_app

            app = create_app(ephemeral=role == "temporary", final=True)
        if store:
            app.router.routes.insert(0, report_route(store, secret))
        # A page must not reach us by pointing its own name at loopback. The check wraps the app and is no
        # part of it, because automations call the app directly, under a host name of their own.
        hosts = ["*"] if secret else ["localhost", host, f"[{host}]", urlsplit(url).hostname or host]
        checked = TrustedHostMiddleware(app, hosts)
        config = uvicorn.Config(checked, host=host, port=port, log_level="error", timeout_graceful_shutdown=3)
        asyncio.run(_run(uvicorn.Server(config)))


async def _run(server: uvicorn.Server) -> None:
    def follow_parent() -> None:
        os.read(0, 1)
        server.should_exit = True

    # Servers that start together must not both migrate the database.
    with filelock.FileLock(prefect_home() / "leakgauge-starting.lock"):
        running = asyncio.create_task(server.serve())
        while not (server.started or running.done()):
            await asyncio.sleep(0.05)
    threading.Thread(target=follow_parent, daemon=True).start()
    await running


if __name__ == "__main__":
    collect_less()
    serve(**json.loads(sys.argv[1]))
