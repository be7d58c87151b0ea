"""Runs the manual's examples in a folder that has the files they name, with tiny judges and few steps."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import torchvision
import yaml
from typer.testing import CliRunner

import leakgauge
from leakgauge.cli import app
from leakgauge.config import AuditOptions, ServeOptions, flag, parse_options
from leakgauge.data.images import open_image
from leakgauge.data.shapes import draw_dataset
from leakgauge.errors import Problems
from leakgauge.flows.study import check_study
from leakgauge.models.small import convnet
from leakgauge.models.vlm.weights import VLMWeights
from leakgauge.result import AuditResult
from leakgauge.service.settings import plan_service

import tiny
from fine_tuning import fine_tune
from servers import flags

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# These need servers or real judges, and other tests run them. Here, their flags must parse.
ELSEWHERE = re.compile(r"^leakgauge (serve|demo|download|history)|--(dask|endpoint|judges|baseline) ")


def blocks(language):
    return [
        block for text in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


def commands():
    """On a line of their own, or in backticks with a model or flags to act on."""
    pattern = r"^(?:- run: )?(leakgauge [a-z]+(?: [^#>\n]*)?)(?:#.*|>.*)?$"
    pattern += r"|`(leakgauge (?:audit|train|serve) [^`]+)`"
    found = ("".join(match) for text in PAGES.values() for match in re.findall(pattern, text, re.MULTILINE))
    known = [line.strip().removesuffix(" ...") for line in found]
    return [line for line in dict.fromkeys(known) if "--" in line or line.count(" ") < 2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    draw_dataset(folder / "images", train=6, test=6)
    torch.manual_seed(0)
    torch.save(torchvision.models.resnet18(num_classes=6).state_dict(), folder / "best.pt")
    weights = {f"net.{key}": value for key, value in convnet(6).state_dict().items()}
    torch.save({"state_dict": weights, "hyper_parameters": {"classes": 6}}, folder / "last.ckpt")
    torch.save(convnet(6).state_dict(), folder / "own.pt")
    (folder / "net.py").write_text(
        "import torch\nfrom leakgauge.models.small import convnet as build\n"
        "class Classifier(torch.nn.Module):\n"
        "    def __init__(self, classes):\n        super().__init__()\n        self.net = build(classes)\n"
        "    def forward(self, images):\n        return self.net(images)\n"
    )
    (folder / "my_service.py").write_text("def predict(images):\n    return images[:, 0, 0, :6] - 0.5\n")
    linear = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 6))
    torch.onnx.export(linear.eval(), (torch.zeros(1, 3, 32, 32),), folder / "model.onnx", verbose=False)
    leakgauge.train(arch="resnet18", data=folder / "images", epochs=1, out=folder / "model.safetensors")
    shutil.copytree(ROOT / "tests/released/v1/audit", folder / "leakgauge-audit")

    draw_dataset(
        others := tmp_path_factory.mktemp("others"), train=24, test=0
    )  # the first half repeats `images`
    files, captions = sorted(others.glob("train/*/*.png"))[72:], []
    for number, name in enumerate(["photos/train", "photos/held-out", "suspects", "other-photos"]):
        (folder / name).mkdir(parents=True)
        for place, file in enumerate(files[number::4]):
            shutil.copy(file, folder / name / f"{number}-{place}.png")
            captions.append({"image": f"{number}-{place}.png", "caption": f"a {file.parent.name}"})
    (folder / "captions.jsonl").write_text("\n".join(map(json.dumps, captions)))
    base = VLMWeights(tiny.saved(tiny.llava(), folder / "base"))
    (adapter,) = fine_tune(base, [open_image(files[0])], ["a shape"], "?", 1, torch.device("cpu"))
    adapter.save_pretrained(folder / "my-adapter")
    return folder


@pytest.fixture
def brief(folder, tiny_judges, tiny_encoders, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    counts = {"per_class": 1, "steps": 1, "queries": 40, "epochs": 1, "prior_steps": 1, "proxy_steps": 1}
    return counts | tiny_judges | tiny_encoders | {"allow_chance": True}


@pytest.mark.parametrize("line", commands())
def test_a_command_in_the_manual_runs(line, brief, shapes):
    _, command, *words = shlex.split(line)
    if ".onnx" in line:
        pytest.importorskip("onnxruntime")
    if ELSEWHERE.search(line):
        words.append("--help")
    elif command == "train" and "--canaries" in words:
        words += ["--data", str(shapes), "--size", "16", "--epochs", "1", "--out", "canaries.safetensors"]
    elif "--non-members" in words:
        words += ["--blind-encoder", brief["blind_encoder"]]
    elif command != "report":
        words += flags(brief | {"size": 32} if command == "audit" else {"epochs": 1, "size": 32})
    done = CliRunner().invoke(app, [command, *words])
    assert done.exit_code == 0 and re.search("Report: |Checkpoint: |Usage: ", done.output), done.output


@pytest.mark.parametrize("code", [code for code in blocks("python") if "leakgauge.audit(" in code])
def test_a_python_example_runs(code, brief, monkeypatch):
    audit, results = leakgauge.audit, []

    def briefly(*model, **options):
        results.append(audit(*model, **options | brief))
        return results[0]

    monkeypatch.setattr(leakgauge, "audit", briefly)
    exec(code, {})
    assert len(results[0].inversion.classes) == 6


def test_the_yaml_examples_are_valid(tmp_path):
    texts = blocks("yaml") + [file.read_text() for file in ROOT.glob("examples/*.yaml")]
    settings, problems = [text for text in texts if isinstance(yaml.safe_load(text), dict)], Problems()
    for text in settings:
        (file := tmp_path / "example.yaml").write_text(text)
        if "grid:" in text:
            check_study(file, {})
        elif "models:" in text:
            plan_service({"config": file}, problems)
        else:
            parse_options(AuditOptions, {"config": file}, problems)
    assert len(settings) >= 4 and not problems.found


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", text)):
            linked = (page.parent / file).resolve() if file else page
            assert linked.exists(), (page, file)
            titles = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, (page, file, anchor)


def test_the_docs_cover_every_option_and_result_field():
    options, result = (PAGES[ROOT / "docs" / name] for name in ("options.md", "result.md"))
    assert [
        name
        for name in ServeOptions.model_fields
        if not name.startswith("model") and flag(name) not in options
    ] == []
    schema = AuditResult.model_json_schema()
    fields = {name for record in [schema, *schema["$defs"].values()] for name in record["properties"]}
    assert [name for name in fields if f"`{name}`" not in result] == []
