"""What an audit writes: users' text stays text, real images stay out, and only the owner can read it."""

import base64
import csv
import io
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import leakgauge
from leakgauge.cli import app
from leakgauge.data.folders import read_dataset
from leakgauge.data.images import to_tensor
from leakgauge.result import AuditResult

NAMES = ["<script>alert(1)</script>", "{{ 7*7 }}", "=1+1", "../../up", "[bold]x[/bold] :smile:", "a|b"]


def test_odd_names_stay_text_everywhere(quick, few_shapes, tmp_path, browser):
    data, out = shutil.copytree(few_shapes, tmp_path / "data"), tmp_path / "deep/out"
    lines = [
        [str(file.relative_to(data)), NAMES[label]]
        for split in ("train", "test")
        for label, folder in enumerate(sorted((data / split).iterdir()))
        for file in sorted(folder.iterdir())[:12]
    ]
    (data / lines[0][0]).rename(data / "=cmd|<b>.png")
    lines = [[*line, line[0].partition("/")[0]] for line in lines]
    lines[0][0] = "=cmd|<b>.png"
    with (data / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["file", "label", "split"], *lines])
    options = quick | {
        "labels": ",".join(NAMES),
        "data": data / "list.csv",
        "out": out,
        "name": "".join(NAMES),
    }
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", str(value))]
    done = CliRunner().invoke(app, ["audit", *flags[1:]])
    assert done.exit_code == 0, done.output
    assert [entry.name for entry in AuditResult.read(out / "result.json").inversion.classes] == NAMES

    page = browser.new_page()
    page.goto((out / "report.html").as_uri())
    assert not page.locator("script").count() and set(page.locator("h3 bdi").all_inner_texts()) == set(NAMES)
    assert (
        ElementTree.parse(out / "junit.xml").find(".//testcase").get("classname").startswith(options["name"])
    )
    assert not re.search(r"(?<!\\)[<|\[]", (out / "summary.md").read_text().splitlines()[0])
    assert "'=cmd|<b>.png" in [row[0] for row in csv.reader((out / "scores.csv").read_text().splitlines())]
    assert options["name"] in CliRunner().invoke(app, ["history", options["name"]]).output
    assert (
        sorted(path.name for path in tmp_path.iterdir()) == ["data", "deep"]
        and len(list(out.parent.iterdir())) == 1
    )


def test_no_real_pixel_or_credential_is_written_and_only_the_owner_can_read(
    quick, few_shapes, tmp_path, monkeypatch
):
    for name in "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY":
        monkeypatch.setenv(name, "hunter2-hunter2")
    monkeypatch.setenv("LEAKGAUGE_CACHE", str(tmp_path / "cache"))
    usual = os.umask(0)
    try:
        leakgauge.audit(
            **quick,
            data=few_shapes,
            attack="fv,retrieval",
            membership_images=20,
            out=tmp_path / "out",
            store=tmp_path / "store",
        )
    finally:
        os.umask(usual)
    written = list(tmp_path.rglob("*"))
    assert not [path for path in written if path.stat().st_mode & 0o077]

    data = read_dataset(few_shapes)
    real = to_tensor(
        [images[row] for images in (data.train, data.held_out) for row in range(len(images))], (32, 32)
    )
    files = [
        path for path in [*written, *Path(os.environ["PREFECT_HOME"]).glob("prefect.db*")] if path.is_file()
    ]
    contents = [path.read_bytes() for path in files]
    shown = [
        base64.b64decode(found)
        for content in contents
        for found in re.findall(rb"image/\w+;base64,([\w+/=]+)", content)
    ]
    shown += [content for content in contents if content.startswith((b"\x89PNG", b"\xff\xd8"))]
    pictures = to_tensor([Image.open(io.BytesIO(content)).convert("RGB") for content in shown], (32, 32))
    assert (
        len(shown) >= 48
        and min(float((real - picture).abs().mean((1, 2, 3)).min()) for picture in pictures) > 0.05
    )
    rows = [np.asarray(data.held_out[row])[16].tobytes() for row in range(len(data.held_out))]
    assert not any(secret in content for content in contents for secret in [b"hunter2", *rows])


def test_only_the_command_line_can_trust_a_models_code(quick, tmp_path):
    for text in "trust-model-code: true", "models:\n  a: {trust_model_code: true}":
        (tmp_path / "audit.yaml").write_text(text)
        with pytest.raises(leakgauge.InputError, match="A file cannot set"):
            leakgauge.audit(**quick, config=tmp_path / "audit.yaml")
    with pytest.raises(leakgauge.InputError, match="never runs from a bucket"):
        leakgauge.audit("s3://bucket/model.pt", trust_model_code=True, out=tmp_path)
    served = CliRunner().invoke(app, ["serve", "--watch", str(tmp_path), "--trust-model-code"])
    assert served.exit_code == 2 and "never runs code" in served.output


def test_without_a_network_the_message_gives_the_fix_and_the_fix_works(quick, tmp_path):
    (tmp_path / "judges.yaml").write_text(
        "".join(f"{role}: {quick[role]}\n" for role in ("captioner", "zero_shot"))
    )
    assert (
        CliRunner()
        .invoke(app, ["download", str(tmp_path / "judges"), "--config", str(tmp_path / "judges.yaml")])
        .exit_code
        == 0
    )
    assert not [path for path in (tmp_path / "judges").rglob("*") if path.is_symlink()]
    flags = [part for name, value in quick.items() for part in (f"--{name.replace('_', '-')}", str(value))]
    command = [
        sys.executable,
        "-m",
        "leakgauge",
        "audit",
        *flags[1:],
        "--out",
        str(tmp_path / "out"),
        "--store",
        str(tmp_path / "store"),
    ]
    with socket.socket() as closed:  # bound and not listening, so that it refuses
        closed.bind(("127.0.0.1", 0))
        offline = os.environ | {
            "HF_HUB_CACHE": str(tmp_path / "empty"),
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
        }
        refused = subprocess.run(command, env=offline, capture_output=True, text=True, timeout=120)
        carried = subprocess.run(
            [*command, "--judges", tmp_path / "judges"], env=offline, capture_output=True, text=True
        )
    assert refused.returncode == 2 and "leakgauge download DIR" in refused.stderr
    assert carried.returncode == 0, carried.stderr
    assert len(AuditResult.read(tmp_path / "out/result.json").judges["text_judge"].revision) == 40
