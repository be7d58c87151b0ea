"""`leakgauge serve` and prefect.yaml, end to end: a real server, bucket, runner, worker and browser."""

import os
import re
import shutil
import signal
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import torch
import yaml
from typer.testing import CliRunner

from leakgauge.cli import app
from leakgauge.flows.announcing import WORSE_EVENT
from leakgauge.store import open_place
from leakgauge.store.history import past_audits

from servers import BIN, Api, Command, answers, free_port, leakgauge_command, until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def service(quick, minio, tmp_path_factory):
    folder, place, port = tmp_path_factory.mktemp("service"), open_place(minio.new_prefix()), free_port()
    (folder / "broken").mkdir()
    (folder / "broken/model.pt").write_text("version https://git-lfs.github.com/spec/v1")
    shared = {name: value for name, value in quick.items() if name != "model"}
    config = shared | {
        "store": f"{place.address}/store",
        "out": f"{place.address}/out",
        "models": {"broken": {"watch": "broken"}, "shapes": {"watch": f"{place.address}/landing"}},
    }
    (folder / "leakgauge.yaml").write_text(yaml.safe_dump(config))
    env = {"PREFECT_HOME": str(folder / "prefect")}
    options = {"config": folder / "leakgauge.yaml", "port": port, "cron": "* * * * *"}
    with leakgauge_command(folder / "serve.log", "serve", options, env=env) as command:
        command.says("Ready")
        url = f"http://127.0.0.1:{port}"
        place.upload("landing/époque 1.pt", Path(quick["model"]))
        yield SimpleNamespace(
            command=command,
            url=url,
            api=Api(f"{url}/api"),
            place=place,
            folder=folder,
            env=env,
            options=options,
        )


@pytest.fixture(scope="module")
def landed(service):
    def found():
        return [run for run in service.api.runs("audit-checkpoint") if run["parameters"]["model"] == "shapes"]

    (run,) = until(found)
    return service.api.ended(run)


def test_an_upload_is_audited_and_its_report_opens_from_the_bucket(service, landed, minio):
    assert landed["state_name"] == "Completed" and landed["name"] == "shapes: époque 1.pt · inconclusive"
    assert {"model:shapes", "verdict:inconclusive"} <= set(landed["tags"])
    (report,) = [
        entry
        for entry in service.place.entries("out")
        if entry.name.endswith(f"{landed['id'][-8:]}/report.html")
    ]
    reply = httpx.get(minio.client.presigned_get_object("tests", f"{service.place.prefix}/{report.name}"))
    assert reply.headers["content-type"] == "text/html" and "époque 1.pt" in reply.text


def test_the_ui_shows_the_run_its_tasks_its_summary_and_a_link_that_opens(service, landed, browser):
    page = browser.new_page(viewport={"width": 1400, "height": 1200})
    page.route(lambda url: not url.startswith(service.url), lambda route: route.abort())
    page.goto(f"{service.url}/runs")
    page.get_by_text(landed["name"]).first.wait_for()
    page.goto(f"{service.url}/runs/flow-run/{landed['id']}")
    page.get_by_role("tab", name="Task Runs").click()
    page.get_by_role("link", name="classify_text").first.wait_for()
    artifacts = service.api.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [landed["id"]]}})
    shown = {artifact["key"].rpartition("-")[2]: artifact["id"] for artifact in artifacts}
    for kind, text in ("summary", "Label loss"), ("classes", "triangle"), ("report", "Open the report"):
        page.goto(f"{service.url}/artifacts/artifact/{shown[kind]}")
        page.get_by_text(text).first.wait_for()
    reply = page.goto(page.get_by_role("link", name="Open the report").get_attribute("href"))
    assert page.inner_text("#verdict .badge") == "Inconclusive" and page.locator("img").count() == 12
    assert reply.headers["content-security-policy"].startswith("sandbox;")


def test_a_web_page_cannot_reach_the_api(service):
    assert httpx.get(f"{service.url}/api/hello", headers={"Host": "rebound.example"}).status_code == 400
    asked = {"Origin": "https://page.example", "Access-Control-Request-Method": "POST"}
    assert (
        "access-control-allow-origin" not in httpx.options(f"{service.url}/api/flows/", headers=asked).headers
    )


def test_the_notification_in_the_docs_is_sent(service):
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)
    with socket.create_server(("127.0.0.1", 0)) as hook:
        script = f"""
import time
from prefect.blocks.notifications import CustomWebhookNotificationBlock as Hook
from prefect.events import emit_event
url = "http://127.0.0.1:{hook.getsockname()[1]}"
Hook(name="x", url=url, params={{"said": "{{{{subject}}}}"}}).save("privacy")
{snippet.replace("slack-webhook", "custom-webhook")}
model = {{"prefect.resource.id": "m", "prefect.resource.name": "net"}}
for _ in range(3):  # the server loads a new automation a moment after it has saved it
    time.sleep(2)
    emit_event("{WORSE_EVENT}", model, payload={{"verdict": "high"}})
"""
        env = service.env | {"PREFECT_API_URL": service.api.url}
        Command(service.folder / "notify.log", sys.executable, "-c", script, env=env).exits(0)
        hook.settimeout(60)
        with hook.accept()[0] as request:
            assert b"said=net+is+now+high" in request.recv(4096)
            request.sendall(b"HTTP/1.0 200 OK\r\n\r\n")


def test_a_run_by_hand_appears_in_the_same_history(service, landed, quick):
    given = quick | {
        "store": f"{service.place.address}/store",
        "name": "by hand",
        "out": service.folder / "out",
    }
    with leakgauge_command(service.folder / "hand.log", "audit", given, env=service.env) as audit:
        audit.exits(0)
    (run,) = service.api.runs(name="by hand: shapes.pt · inconclusive")
    wanted = {"flow_run_id": {"any_": [run["id"]]}}
    assert any(
        f"{service.url}/reports/" in str(a["data"])
        for a in service.api.post("/artifacts/filter", artifacts=wanted)
    )


def test_the_cron_fires_and_a_broken_model_does_not_stop_the_next(service, landed):
    def nightly():
        runs = service.api.runs("nightly", auto_scheduled=True)
        return [run for run in runs if run["end_time"] and run["end_time"] > landed["end_time"]]

    assert until(nightly)[0]["state"]["message"] == "1 of 2 models were not audited: broken."
    assert "model.pt" in service.api.runs("audit", state_name="Refused")[0]["state"]["message"]
    newest = next(past_audits(open_place(f"{service.place.address}/store"), "shapes"))
    assert newest.target.name == "époque 1.pt" and newest.earlier


def test_a_stop_is_clean_and_the_audit_that_it_cut_short_goes_on_at_the_next_start(service, trained, minio):
    torch.save({key: value * 2 for key, value in trained.state_dict().items()}, service.folder / "2.pt")
    service.place.upload("landing/2.pt", service.folder / "2.pt")
    (run,) = until(lambda: service.api.runs(name="shapes: 2.pt", state_type="RUNNING"))
    assert "Traceback" not in service.command.output  # for all the refusals so far
    service.command.process.terminate()
    service.command.exits(0)
    assert "Stopped." in service.command.output and not answers(f"{service.url}/api/health")
    with pytest.raises(ProcessLookupError):
        os.killpg(service.command.process.pid, 0)

    options = service.options | {"cron": "0 0 1 1 *"}
    env = service.env | {"PREFECT_API_URL": service.api.url}  # as a profile may have it
    with leakgauge_command(service.folder / "again.log", "serve", options, env=env) as again:
        again.says("Ready")
        assert service.api.ended(run)["state_type"] == "COMPLETED"
        audits = past_audits(open_place(f"{service.place.address}/store"), "shapes")
        assert sum(run["id"][-8:] in audit.options["out"] for audit in audits) == 1
        assert len(service.api.runs("audit-checkpoint")) == 3  # with the broken one
        os.killpg(again.process.pid, signal.SIGINT)
        again.exits(0)

    written = [path.read_bytes() for path in service.folder.rglob("*") if path.is_file()]
    written += [service.place.read(entry.name) for entry in service.place.entries()]
    assert any(b"shapes: 2.pt" in content and b"SQLite" in content for content in written)
    assert not [key for key in minio.keys for content in written if key.encode() in content]


def test_bad_settings_are_all_refused_before_anything_listens(tmp_path):
    given = [
        "--watch",
        str(tmp_path / "gone"),
        "--host",
        "0.0.0.0",
        "--cron",
        "nightly",
        "--timezone",
        "Mars",
    ]
    done = CliRunner().invoke(app, ["serve", *given])
    assert done.exit_code == 2
    for part in "PREFECT_SERVER_API_AUTH_STRING", "gone is not a folder", "--cron nightly", "--timezone Mars":
        assert part in done.output


def test_a_teams_own_server_and_worker_run_the_deployments_of_prefect_yaml(quick, tmp_path):
    """The server asks for a password. `serve` joins it too, and then asks for the same one."""
    (tmp_path / "landing").mkdir()
    config = {name: value for name, value in quick.items() if name != "model"} | {"watch": "landing"}
    (tmp_path / "team.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(ROOT / "prefect.yaml", tmp_path)
    port, reports = free_port(), free_port()
    api = Api(f"http://127.0.0.1:{port}/api", auth=("team", "pass"))
    env = {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_API_URL": api.url,
        "PREFECT_API_AUTH_STRING": "team:pass",
    }
    env |= {"LEAKGAUGE_CONFIG": str(tmp_path / "team.yaml"), "PREFECT_WORKER_QUERY_SECONDS": "1"}

    def prefect(*words, **more):
        return Command(tmp_path / f"{words[0]}.log", BIN / "prefect", *words, env=env | more, cwd=tmp_path)

    with prefect("server", "start", "--port", port, "--no-ui", PREFECT_SERVER_API_AUTH_STRING="team:pass"):
        until(lambda: answers(f"{api.url}/health"))
        prefect("work-pool", "create", "leakgauge", "--type", "process").exits(0)
        prefect("--no-prompt", "deploy", "--all").exits(0)
        with prefect("worker", "start", "--pool", "leakgauge"):
            shutil.copy(quick["model"], tmp_path / "landing")
            api.start("watch/watch", seconds=10)
            nightly = api.start("nightly/nightly")
            (run,) = until(lambda: api.runs("audit-checkpoint"))
            assert [api.ended(each)["state_name"] for each in (run, nightly)] == ["Completed"] * 2
        assert len(list(tmp_path.glob("leakgauge-audit/landing/*/report.html"))) == 2

        options = {"config": tmp_path / "team.yaml", "prefix": "joined-", "port": reports}
        with leakgauge_command(tmp_path / "serve.log", "serve", options, env=env) as joined:
            joined.says("Ready")
            run = api.ended(api.start("audit/joined-on-demand", checkpoint="shapes.pt", per_class=1))
            newest = next(past_audits(open_place(os.environ["LEAKGAUGE_STORE"]), "landing"))
            assert run["state_name"] == "Completed" and newest.options["per_class"] == 1
            link = f"http://127.0.0.1:{reports}/reports/{newest.id}"
            assert [httpx.get(link, auth=auth).status_code for auth in (None, ("team", "pass"))] == [401, 200]
            assert len(api.runs("audit-checkpoint")) == 1
            joined.process.terminate()
            joined.exits(0)
