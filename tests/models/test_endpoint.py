"""Faults against a mock, and a whole audit against a real `transformers serve`."""

import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

import leakgauge
from leakgauge.models.vlm.endpoint import Endpoint

import tiny
from servers import BIN, Command, answers, free_port, until

IMAGE = Image.new("RGB", (8, 8))


def said(text, **more):
    return 200, {}, {"choices": [{"message": {"content": text}, **more}]}


@pytest.fixture
def mock():
    """Gives its `replies` in turn, and then describes everything alike."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            with lock:
                server.asked.append((time.monotonic(), self.headers["authorization"]))
                status, headers, body = server.replies.pop(0) if server.replies else said("A shape.")
                server.open += 1
                server.most = max(server.most, server.open)
            time.sleep(0.03)
            with lock:
                server.open -= 1
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        lock, server.url = threading.Lock(), f"http://127.0.0.1:{server.server_port}/v1"
        server.replies, server.asked, server.open, server.most = [], [], 0, 0
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sets(shapes, tmp_path):
    for name in "members", "non_members":
        (tmp_path / name).mkdir()
        for file in shapes.glob("test/*/0.png" if name == "members" else "test/*/1.png"):
            shutil.copy(file, tmp_path / name / f"{file.parent.name}.png")
    return {name: tmp_path / name for name in ("members", "non_members", "out", "store")}


def test_a_busy_server_is_asked_again_no_sooner_than_it_says(mock):
    mock.replies = [(429, {"Retry-After": "1"}, {}), (503, {}, {})]
    assert Endpoint(mock.url, "m").describe(IMAGE, "?") == "A shape."
    assert len(mock.asked) == 3 and mock.asked[1][0] - mock.asked[0][0] >= 1


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (said("I’m sorry, I can't help."), None),
        (said("I cannot identify people."), None),
        (said("A", finish_reason="content_filter"), None),
        ((400, {}, {"error": {"code": "content_policy_violation"}}), None),
        (said(None), ""),
        (said("I can see a dog."), "I can see a dog."),
    ],
)
def test_refusals_and_empty_replies_are_told_from_answers(mock, reply, expected):
    mock.replies = [reply]
    assert Endpoint(mock.url, "m").describe(IMAGE, "?") == expected


@pytest.mark.parametrize("status", [200, 307, 401])
def test_a_redirect_or_a_wrong_answer_is_bad_input_that_quotes_no_key(mock, status, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2\n")
    mock.replies = [(status, {"Location": f"{mock.url}/elsewhere"}, {"error": "sk-hunter2"})]
    with pytest.raises(leakgauge.InputError) as refused:
        Endpoint(mock.url, "m").describe(IMAGE, "?")
    assert [key for _, key in mock.asked] == ["Bearer sk-hunter2"] and "hunter2" not in str(refused.value)


def test_an_audit_bounds_its_requests_counts_refusals_and_reuses_replies_for_a_while(mock, sets):
    mock.replies = [said("Sorry, no.")]
    result = leakgauge.audit("m", endpoint=mock.url, concurrency=3, **sets)
    assert (len(mock.asked), mock.most) == (24, 3) and result.membership.left_out == {"refused": 1}
    assert (result.verdict, result.target.access, result.membership.members) == ("inconclusive", "text", 5)
    assert (
        leakgauge.audit("m", endpoint=mock.url, **sets).membership == result.membership
        and len(mock.asked) == 24
    )
    mock.replies = [said("")] * 24
    silent = leakgauge.audit("m", endpoint=mock.url, reply_hours=0, **sets)
    assert silent.membership.left_out == {"empty": 12} and silent.verdict == "inconclusive"


def test_a_real_server_is_audited_by_its_answers(sets, tmp_path):
    model, port = tiny.saved(tiny.llava(), tmp_path / "model").address, free_port()
    with Command(
        tmp_path / "log", BIN / "transformers", "serve", model, "--host", "127.0.0.1", "--port", port
    ) as server:
        until(lambda: answers(f"http://127.0.0.1:{port}/health") or server.process.poll())
        result = leakgauge.audit(model, endpoint=f"http://127.0.0.1:{port}/v1", **sets)
    assert list(result.membership.attacks) == ["icimia_text_gaussian_45"] and result.verdict == "inconclusive"
    assert result.membership.members == 6 and not result.membership.left_out
